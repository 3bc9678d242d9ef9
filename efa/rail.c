/* Opening a rail, and taking it out of use and back when its queue pair fails. */
#include "efa/link.h"

#define RESTART_FIRST (50 * WEFT_MS)
#define RESTART_MAX (5 * WEFT_SECOND)

static uint32_t qkey_of(const struct weft_efa *efa)
{
	return weft_efa_qkey(efa->transport.endpoint->contact.identity);
}

/* The transport takes what the first rail can do for what all can. */
static int check_likeness(const struct weft_efa_device *device, const struct weft_efa_device *first)
{
	if (device->part == first->part && device->abilities == first->abilities &&
	    device->rdma_max == first->rdma_max && device->sends_max == first->sends_max &&
	    device->completions_max == first->completions_max)
		return 0;
	return weft_fail(-EIO, "%s is of another kind than %s", weft_efa_device_name(device),
			 weft_efa_device_name(first));
}

static int make_queues(struct weft_efa_rail *rail)
{
	struct weft_efa_device *device = &rail->device;
	size_t wanted = weft_min(rail->efa->transport.endpoint->settings.efa_receives,
				 WEFT_EFA_RECEIVES_MAX);
	uint32_t sends = WEFT_EFA_SENDS_MAX;

	while (sends > device->sends_max ||
	       sends + weft_min(2 * sends, device->receives_max) > device->completions_max)
		sends /= 2;
	if (sends < WEFT_EFA_SENDS_MIN)
		return weft_fail(-ENOSPC, "%s: its queues are too short",
				 weft_efa_device_name(device));
	rail->efa->memory.sends = sends;
	rail->receives_max = (uint32_t)weft_min(weft_min(wanted, device->receives_max),
						device->completions_max - sends);
	return weft_efa_device_start(device, sends, rail->receives_max, qkey_of(rail->efa));
}

/* rdma-core would take a completion from before the restart for a later request's. */
static bool is_flushed(const struct weft_efa_rail *rail)
{
	return !rail->busy && !rail->found_count &&
	       rail->spent_count + rail->held_count == rail->receives;
}

static void try_restart(struct weft_alarm *alarm)
{
	struct weft_efa_rail *rail = weft_container_of(alarm, struct weft_efa_rail, restart);
	struct weft_efa *efa = rail->efa;
	const struct weft_log *log = &weft_efa_scheduler(efa)->log;
	int err = is_flushed(rail) ? weft_efa_device_restart(&rail->device, qkey_of(efa))
				   : weft_fail(-EBUSY, "%s has not handed back its requests",
					       weft_efa_device_name(&rail->device));

	/* A restart polls the queue, which may disarm it. */
	rail->armed = false;
	efa->lively |= rail->bit;
	if (err) {
		weft_log(log, WEFT_LOG_INFO, "efa: no restart yet: %s", weft_error_text());
		rail->restart_delay = weft_min(2 * rail->restart_delay, RESTART_MAX);
		weft_alarm_start(weft_efa_scheduler(efa), alarm, rail->restart_delay);
		return;
	}
	weft_log(log, WEFT_LOG_INFO, "%s is in use again", weft_efa_device_name(&rail->device));
	rail->fault = efa->fault = 0;
	weft_efa_replenish(rail);
}

int weft_efa_rail_open(struct weft_efa *efa, struct ibv_device *which)
{
	uint32_t index = efa->memory.rails;
	struct weft_efa_rail *rail = &efa->rails[index];
	int err;

	*rail = (struct weft_efa_rail){.efa = efa, .index = index, .bit = 1U << index};
	weft_list_init(&rail->slabs);
	weft_list_init(&rail->held);
	weft_alarm_init(&rail->restart, try_restart);
	if ((err = weft_efa_device_open(&rail->device, which)) ||
	    (err = check_likeness(&rail->device, &efa->rails[0].device)) ||
	    (err = make_queues(rail))) {
		weft_efa_device_close(&rail->device);
		return err;
	}
	rail->takes_packets = !index;
	rail->loopback = (struct weft_efa_pair){
		.rail = rail, .qpn = rail->device.qp->qp_num, .qkey = qkey_of(efa)};
	efa->memory.devices[efa->memory.rails++] = &rail->device;
	return 0;
}

void weft_efa_rail_fail(struct weft_efa_rail *rail, unsigned status)
{
	struct weft_efa *efa = rail->efa;
	bool is_last = true;

	if (rail->fault)
		return;
	rail->fault = status;
	rail->restart_delay = RESTART_FIRST;
	weft_alarm_start(weft_efa_scheduler(efa), &rail->restart, RESTART_FIRST);
	/* So that the device hands back every request and receive. */
	weft_verbs.ibv_modify_qp(rail->device.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
				 IBV_QP_STATE);
	weft_efa_rails_each (other, efa)
		is_last &= other->fault != 0;
	if (is_last)
		efa->fault = status;
	weft_efa_fail_status(status);
	weft_log(&weft_efa_scheduler(efa)->log, is_last ? WEFT_LOG_ERROR : WEFT_LOG_WARN,
		 "%s is out of use: %s", weft_efa_device_name(&rail->device), weft_error_text());
	weft_list_each_entry (struct weft_efa_link, link, &efa->links, in_all)
		weft_efa_link_lose_rail(link, rail, status);
}
