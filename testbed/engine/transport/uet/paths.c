/* Each packet's path: the flow's own, all in turn, or REPS (Bonato et al., arXiv 2407.21625). */
#include "uet.h"

#define EXPLORING_PACKETS 16

static uint32_t draw(struct path_choice *paths, const struct flow *flow) {
    if (!paths->random)
        paths->random = (uint64_t)flow->cc.number << 16 | flow->out.source_port;
    return next_random(&paths->random) % flow->hosts->settings.path_count;
}

/* Each round visits every path once, in another order. Their count is a power of two. */
static uint16_t spray(struct path_choice *paths, const struct flow *flow) {
    uint32_t turn = paths->turn++ % flow->hosts->settings.path_count;
    if (!turn)
        paths->mask = draw(paths, flow);
    return turn ^ paths->mask;
}

/* Paths that came back unmarked are used once more. After a timeout, no others are tried for a while. */
static uint16_t recycle(struct path_choice *paths, const struct flow *flow, picoseconds now) {
    if (paths->frozen_until && now >= paths->frozen_until) {
        paths->frozen_until = paths->stored = paths->fresh = 0;
        paths->exploring = EXPLORING_PACKETS;
    }
    if (paths->exploring)
        paths->exploring--;
    else if (paths->fresh)
        return paths->recycled[(paths->stored - paths->fresh--) % RECYCLED_PATHS];
    else if (paths->frozen_until && paths->stored)
        return paths->recycled[paths->turn++ % earlier(paths->stored, RECYCLED_PATHS)];
    return draw(paths, flow);
}

uint16_t paths_next(struct path_choice *paths, const struct flow *flow, picoseconds now) {
    enum paths choice = flow->hosts->settings.paths;
    return choice == PATHS_REPS ? recycle(paths, flow, now) : choice == PATHS_SPRAY ? spray(paths, flow) : 0;
}

void paths_good(struct path_choice *paths, uint16_t path) {
    paths->recycled[paths->stored++ % RECYCLED_PATHS] = path;
    paths->fresh += paths->fresh < RECYCLED_PATHS;
}

/* Unlike htsim's, it forgets its paths when all of them have timed out, or it would keep to a dead link. */
void paths_timed_out(struct path_choice *paths, const struct flow *flow, picoseconds now) {
    if (((const struct outflow *)flow->sender)->timeouts_in_a_row > 1)
        paths->stored = paths->fresh = 0;
    if (!paths->frozen_until && !paths->exploring)
        paths->frozen_until = now + flow->hosts->settings.freeze;
}
