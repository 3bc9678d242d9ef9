/* The entry point, the fabric, and weft's errors in libfabric's terms. */
#include "provider.h"

#include <stdio.h>

ssize_t ofi_unsupported(void)
{
	return -FI_ENOSYS;
}

int ofi_code(int status)
{
	switch (status) {
	case -ENOENT:
		return -FI_EINVAL;
	case -ENOKEY:
		return -FI_ENOKEY;
	case -ERANGE:
		return -FI_EACCES;
	case -EEXIST:
		return -FI_EISCONN;
	case -EPROTO:
	case -EPROTONOSUPPORT:
		return -FI_EREMOTEIO;
	default:
		return status;
	}
}

int ofi_result(int result, enum fi_log_subsys subsystem)
{
	return result < 0 ? ofi_fail(ofi_code(result), subsystem, "%s\n", weft_last_error())
			  : result;
}

const char *ofi_describe(int prov_errno, char *buffer, size_t size)
{
	const char *text = weft_strerror(-abs(prov_errno));

	if (!buffer || !size)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}

const char *ofi_loggable(const char *text)
{
	for (const char *at = text; at && *at; at++)
		if (*at < ' ' || *at > '~')
			return "(unprintable)";
	return text ? text : "";
}

const char *ofi_key(void)
{
	char *key = NULL;

	return !fi_param_get_str(&ofi_provider, "key", &key) && key && *key ? key : NULL;
}

static int trywait_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return ofi_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return ofi_counter_trywait(fid);
	case FI_CLASS_EQ:
		return ofi_eq_trywait(fid);
	default:
		return ofi_fail(-FI_EINVAL, FI_LOG_FABRIC,
				"only queues and counters can be waited on\n");
	}
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = 0;

	(void)fabric;
	for (int i = 0; i < count && !err; i++)
		err = trywait_one(fids[i]);
	return err;
}

static int fabric_close(struct fid *fid)
{
	struct ofi_fabric *fabric = (struct ofi_fabric *)fid;

	if (fabric->children)
		return ofi_fail(-FI_EBUSY, FI_LOG_FABRIC, "a domain or an event queue is open\n");
	free(fabric);
	return 0;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
	static struct fi_ops fid_ops = OFI_FID_OPS(fabric_close, OFI_UNSUPPORTED, OFI_UNSUPPORTED);
	static struct fi_ops_fabric ops = {
		.size = sizeof(ops),
		.domain = ofi_domain_open,
		.passive_ep = OFI_UNSUPPORTED,
		.eq_open = ofi_eq_open,
		.wait_open = OFI_UNSUPPORTED,
		.trywait = fabric_trywait,
	};

	if (attr->name && strcmp(attr->name, OFI_NAME) != 0)
		return ofi_fail(-FI_ENODATA, FI_LOG_FABRIC, "there is no fabric \"%s\"\n",
				ofi_loggable(attr->name));
	if (attr->api_version && attr->api_version < OFI_OLDEST_API)
		return ofi_fail(-FI_ENODATA, FI_LOG_FABRIC, "the oldest API version is 1.5\n");
	struct ofi_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){{FI_CLASS_FABRIC, context, &fid_ops}, &ops};
	fabric->fid.api_version = attr->api_version;
	*out = &fabric->fid;
	return 0;
}

struct fi_provider ofi_provider = {
	.version = FI_VERSION(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR),
	.name = OFI_NAME,
	.getinfo = ofi_getinfo,
	.fabric = fabric_open,
};

FI_EXT_INI;

FI_EXT_INI
{
	/* libfabric passes over a provider that declares less than the application asks for. */
	ofi_provider.fi_version = fi_version();
	fi_param_define(&ofi_provider, "key", FI_PARAM_STRING,
			"The key that callers present to an endpoint that listens at a node and "
			"service. Without one, whoever reaches the port may connect.");
	fi_param_define(
		&ofi_provider, "auto_progress", FI_PARAM_BOOL,
		"Give a progress thread to programs that ask for neither manual nor automatic "
		"progress (default: no).");
	return &ofi_provider;
}
