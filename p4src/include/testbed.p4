/* The testbed's building blocks. A control that a program does not use costs nothing.
 *
 * Before this include, declare `struct metadata_t`, and if you want them:
 *   #define WITH_TELEMETRY      for InBandTelemetry, which HPCC needs
 *   #define WITH_AGGREGATION    for FindTree and FinishChunk, which --algorithm in-network needs
 *   #define USER_HEADER my_t    to parse your own in-band header as hdr.user
 *
 * After it, you can include <testbed/queues.p4>, <testbed/trimming.p4> and <testbed/feedback.p4>.
 *
 * The testbed finds its tables and counters by their names, which start with "testbed.".
 * So each control can be used once in a program.
 */
#ifndef TESTBED_P4
#define TESTBED_P4

#include <core.p4>
#include <v1model.p4>

#include "testbed/headers.p4"
#include "testbed/parser.p4"
#include "testbed/priority.p4"
#include "testbed/routing.p4"
#include "testbed/ecn.p4"
#include "testbed/counters.p4"
#ifdef WITH_TELEMETRY
#include "testbed/telemetry.p4"
#endif
#ifdef WITH_AGGREGATION
#include "testbed/trees.p4"
#endif

#endif
