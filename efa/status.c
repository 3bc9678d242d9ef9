/* What the device's error codes mean to whoever has to mend the cause. */
#include "core/base/error.h"
#include "efa/device.h"

static const char *const causes[] = {
	[WEFT_EFA_FLUSHED] = "our queue pair has been shut down; look for efa in the kernel's log",
	[WEFT_EFA_QP_FAULT] = "our queue pair has failed; look for efa in the kernel's log",
	[WEFT_EFA_UNSUPPORTED] = "our device refused the operation; update the EFA driver",
	[WEFT_EFA_BAD_HANDLE] = "our device refused its address; is it in our availability zone?",
	[WEFT_EFA_BAD_LOCAL_KEY] = "our device refused one of our buffers; was it freed early?",
	[WEFT_EFA_TOO_LONG] = "our device found a packet too long; update the EFA driver",
	[WEFT_EFA_BAD_REMOTE_KEY] =
		"its device refused access to its memory; was it freed or deregistered?",
	[WEFT_EFA_RESET] = "its device reset the connection; see whether its host restarted",
	[WEFT_EFA_NO_QP] = "its queue pair is gone, so its process has probably ended",
	[WEFT_EFA_RNR] = "it has run out of packet buffers; see whether it makes progress",
	[WEFT_EFA_SHORT_RECEIVE] = "its receives are too short, so it is not this version of weft",
	[WEFT_EFA_ODD_REPLY] = "its device gave an odd reply; update the EFA driver on both hosts",
	[WEFT_EFA_SILENT] = "its host has stopped answering; see whether it is still running",
	[WEFT_EFA_UNKNOWN_TO_PEER] = ("its device has no address handle for ours, so its endpoint "
				      "has probably dropped us"),
	[WEFT_EFA_UNREACHABLE] = ("its host has never answered; check that the security group "
				  "allows all traffic to and from itself"),
	[WEFT_EFA_MISMATCH] = "the two devices' features do not match; use like instance types",
};

int weft_efa_fail_status(unsigned status)
{
	const char *cause = status < WEFT_COUNT(causes) ? causes[status] : NULL;

	return weft_fail(
		status == WEFT_EFA_SHORT_RECEIVE ? -EPROTO : -ECONNRESET, "%s (device status %u)",
		cause ? cause : "our device reported an error that weft does not know", status);
}
