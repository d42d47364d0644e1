/* The flows that wait for credit at one interface, and the timer by which congestion control grants it. */
#include "uet.h"

#define MOST_TIMERS_A_PACKET 64 /* a faster timer would keep the clock from advancing */

void grants_withdraw(struct account *account) {
    if (!account->first)
        return;
    struct cc_inflow *next = account->cc.next;
    *(account->before ? &account->before->next : account->first) = next;
    *(next ? &((struct account *)next)->before : account->last) = account->before;
    account->first = NULL;
}

/* Puts a flow into the list that its demand calls for. It keeps its place in one that it is in. */
static void enlist(struct account *account) {
    struct nic *nic = account->flow->destination;
    int64_t demand = account->cc.demand_bytes = account->wanted_bytes - account->granted_bytes;
    struct cc_inflow **first = demand > 0                            ? &nic->receiver.waiting
                               : -demand < nic->receiver.spare_bytes ? &nic->receiver.idle
                                                                     : NULL;
    if (first == account->first)
        return;
    grants_withdraw(account);
    if (!(account->first = first))
        return;
    account->last = demand > 0 ? &nic->last_waiting : &nic->last_idle;
    account->before = *account->last;
    account->cc.next = NULL;
    *(account->before ? &account->before->next : first) = *account->last = &account->cc;
}

static void send_grant(struct account *account, picoseconds now) {
    struct frame frame = {.opcode = GRANT, .path = account->path, .total_bytes = account->granted_bytes};
    frame_send_control(account->flow, &frame, now);
}

static void grant(struct cc_inflow *inflow, uint64_t bytes, picoseconds now) {
    struct account *account = (struct account *)inflow;
    account->granted_bytes += bytes;
    send_grant(account, now);
    grants_withdraw(account);
    enlist(account);
}

static void arm_timer(struct nic *nic, picoseconds now) {
    const struct cc_receiver *receiver = &nic->receiver;
    if (!receiver->period || !nic->hosts->algorithm.on_grant_timer || !(receiver->waiting || receiver->idle))
        return;
    picoseconds least = time_on_wire(nic->port, receiver->frame_bytes) / MOST_TIMERS_A_PACKET + 1;
    picoseconds time = later(now, nic->granted_at ? nic->granted_at + later(receiver->period, least) : 0);
    if (time < nic->grant_at) {
        nic->grant_at = time;
        agenda_add(&nic->hosts->network->agenda, event_at(time, EVENT_RECEIVER, nic->port->index, nic));
    }
}

void grants_wake(struct nic *nic, picoseconds now) {
    if (now != nic->grant_at)
        return;
    nic->grant_at = NEVER;
    if (nic->receiver.waiting || nic->receiver.idle) {
        nic->granted_at = now;
        nic->hosts->algorithm.on_grant_timer(&nic->receiver, now);
    }
    arm_timer(nic, now);
}

void grants_hear(struct account *account, uint64_t wanted_bytes, const struct cc_packet *data,
                 picoseconds now) {
    struct nic *nic = account->flow->destination;
    const struct algorithm *algorithm = &nic->hosts->algorithm;
    if (!nic->receiver.grant) {
        nic->receiver.grant = grant;
        nic->receiver.line_bps = 8e12 / nic->port->byte_time;
        if (algorithm->on_listen)
            algorithm->on_listen(&nic->receiver, now);
    }
    account->cc.number = account->flow->cc.number;
    account->wanted_bytes = later(account->wanted_bytes, wanted_bytes);
    enlist(account);
    if (!data && account->granted_bytes) /* the last grant may have been lost */
        send_grant(account, now);
    if (data && algorithm->on_data)
        algorithm->on_data(&nic->receiver, &account->cc, data, now);
    arm_timer(nic, now);
}
