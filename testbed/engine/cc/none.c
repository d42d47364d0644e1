/* No congestion control: flows keep the line rate, with no window. */
#include "cc.h"

struct algorithm none_algorithm = {0};
