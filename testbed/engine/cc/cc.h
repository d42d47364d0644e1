/* A congestion control is one file that defines a `struct algorithm`, which core/api.h describes. */
#ifndef TESTBED_CC_H
#define TESTBED_CC_H

#include "core/agenda.h"
#include "core/packet.h"

#include <math.h>

/* Declares `struct parameters`, and the names by which Python fills it: the algorithm's own in parameters.py,
 * or `rtt` and `frame_bytes`. Times are picoseconds, and rates are shares of the line rate. */
#define PARAMETERS(...)                                                                                      \
    struct parameters {                                                                                      \
        double __VA_ARGS__;                                                                                  \
    };                                                                                                       \
    static const char PARAMETER_NAMES[] = #__VA_ARGS__

#endif
