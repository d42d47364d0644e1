/* The loop: window after window, the hosts' events and the switches'. */
#include "network.h"

#define CACHED_EVENTS 200 /* with fewer than these to come, looking ahead costs more than it saves */
#define SHARED_EVENTS 40  /* of the switches in one window: fewer are not worth waking a thread for */

static void arrive(struct network *network, const struct event *event) {
    struct port *port = &network->ports[event_index(event)];
    struct packet *packet = event->subject;
    if (event_kind(event) == EVENT_ARRIVAL && !link_delivers(&network->own, port, packet))
        return;
    if (!port->endpoint) {
        packet->tag = port->index;
        packet->time = event->time;
        list_push(&network->outbox, packet);
    } else if (event_kind(event) == EVENT_ARRIVAL) {
        network->endpoints->receive(port->endpoint, packet, event->time);
    } else {
        pause_obey(&network->own, port, packet);
        network->endpoints->resume(port->endpoint, event->time);
    }
}

/* A large fabric's packets and ports do not fit the cache. */
HINT void look_ahead(const struct network *network) {
    const struct event *event = agenda_peek(&network->agenda, 5);
    if (event && event_kind(event) == EVENT_ARRIVAL) {
        packet_prefetch(event->subject);
        prefetch(&network->ports[event_index(event)], 3);
    } else if (event) {
        prefetch(event->subject, 2);
    }
}

/* Returns whether it got there. */
static bool run_hosts(struct network *network, picoseconds until, int64_t *budget) {
    for (struct event event; agenda_take(&network->agenda, until, &event);) {
        if (network->agenda.wheel_count > CACHED_EVENTS)
            look_ahead(network);
        network->reached = later(network->reached, event.time);
        if (event_kind(&event) <= EVENT_PAUSE)
            arrive(network, &event);
        else
            network->endpoints->wake(network->endpoints, &event);
        if (network->attention || --*budget <= 0)
            return false;
    }
    return true;
}

static bool is_shared(const struct network *network) {
    return network->crew && network->recent_events >= SHARED_EVENTS && !network->captured_links;
}

/* Returns whether they have anything to do before this time. If so, call finish_switches. */
static bool start_switches(struct network *network, picoseconds before) {
    if (!network->has_mail && network->nodes_due >= before)
        return false;
    network->has_mail = false;
    network->own.window.before = before;
    network->own.next_key = NEVER;
    if (is_shared(network))
        crew_start(network->crew);
    return true;
}

static void finish_switches(struct network *network, int64_t *budget) {
    struct worker *own = &network->own;
    if (is_shared(network))
        crew_finish(network->crew);
    else
        nodes_run(own, network->nodes, network->nodes + network->node_count);
    network->nodes_due =
        own->next_key == NEVER ? NEVER : own->window.epoch + (own->next_key >> KEY_TIME_SHIFT);
    network->recent_events = own->events;
    *budget -= own->events;
    own->events = 0;
}

picoseconds network_next_time(const struct network *network) {
    return earlier(agenda_next_time(&network->agenda), earlier(network->nodes_due, network->own.mail_due));
}

/* Keys span only a short time, so now and then they start from a later one. */
static void renew_keys(struct network *network, picoseconds until) {
    struct port *ports = network->ports, *end = ports + network->port_count;
    network->nodes_due = NEVER;
    for (const struct port *port = ports; port < end; port++)
        network->nodes_due = earlier(network->nodes_due,
                                     earlier(port->serve_at, port->incoming ? port->incoming->time : NEVER));
    picoseconds epoch = network->own.window.epoch = earlier(network_next_time(network), until);
    for (struct port *port = ports; port < end; port++)
        if (port->node) {
            node_schedule_arrival(port, epoch);
            node_schedule_serving(port, port->serve_at, epoch);
        }
}

/* Returns false if nothing happens by `until`. */
static bool open_window(struct network *network, picoseconds until) {
    struct window *window = &network->own.window;
    if (earlier(network_next_time(network), until) >= window->epoch + KEY_SPAN / 2)
        renew_keys(network, until);
    picoseconds start = later(network_next_time(network), network->reached);
    if (start > until)
        return false;
    window->end = later(start + network->lookahead, window->end);
    window->parity ^= 1;
    window->is_crowded = network->recent_events > 10 * CACHED_EVENTS;
    network->has_mail = network->own.mail_due != NEVER;
    network->own.mail_due = NEVER;
    return network->is_open = true;
}

/* Runs the events up to `until`, but at most about `budget` of them. Returns whether it got there.
 *
 * A driver that will neither read nor change the switches before `undisturbed` lets them run ahead to there,
 * beside the hosts. With less than `until`, they follow the hosts. */
bool network_run(struct network *network, picoseconds until, picoseconds undisturbed, uint64_t most_events) {
    int64_t budget = most_events;
    network->attention = false;
    while (network->is_open || open_window(network, until)) {
        picoseconds end = network->own.window.end, last = earlier(end - 1, until);
        bool started = undisturbed >= until && start_switches(network, earlier(end, undisturbed + 1));
        bool done = run_hosts(network, last, &budget);
        if (started || start_switches(network, done ? last + 1 : network->reached))
            finish_switches(network, &budget);
        if (!done || !run_hosts(network, last, &budget)) /* a link to the outside may have no delay */
            return false;
        network->reached = later(network->reached, last);
        if ((network->is_open = last + 1 < end))
            break;
        if (network->attention || --budget <= 0)
            return false;
    }
    network->reached = later(network->reached, until);
    return true;
}
