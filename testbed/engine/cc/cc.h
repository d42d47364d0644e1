/* A congestion control is one file that defines a `struct algorithm`, which core/api.h describes. */
#ifndef TESTBED_CC_H
#define TESTBED_CC_H

#include "core/agenda.h"
#include "core/packet.h"

#include <math.h>

/* Declares `struct parameters`, which `--cc-param` fills by name. A bundled algorithm's defaults are in
 * parameters.py: times are picoseconds, and rates are shares of the line rate. */
#define PARAMETERS(...)                                                                                      \
    struct parameters {                                                                                      \
        double __VA_ARGS__;                                                                                  \
    };                                                                                                       \
    static const char PARAMETER_NAMES[] = #__VA_ARGS__

/* The payload that a link carries in a time. */
#define PAYLOAD_IN(end, time) ((end)->line_bps * (time) / 8e12 * (end)->packet_bytes / (end)->frame_bytes)

#endif
