/* The GPUs, as the environment describes them (see standin.h). */
#include <ctype.h>
#include <stdio.h>

#include "driver.h"

#define DEFAULT_PCI "0000:1a:00.0,0000:1b:00.0,0000:1c:00.0"
#define DEFAULT_COMPUTE 9

static char addresses[DEVICES_MAX][16];
static int devices, lone_device = -1;

static int number_from(const char *variable, int otherwise)
{
	const char *text = getenv(variable);

	return text && text[0] ? (int)strtol(text, NULL, 10) : otherwise;
}

int compute_major(void)
{
	return number_from("STANDIN_COMPUTE", DEFAULT_COMPUTE);
}

bool has_dmabuf(void)
{
	return number_from("STANDIN_DMABUF", 1);
}

bool devices_init(void)
{
	const char *list = getenv("STANDIN_PCI");

	if (!list || !list[0]) {
		list = DEFAULT_PCI;
		lone_device = STANDIN_LONE_DEVICE;
	}
	for (devices = 0; *list; devices++) {
		size_t length = strcspn(list, ",");

		if (devices == DEVICES_MAX || length >= sizeof(addresses[0]))
			return false;
		for (size_t i = 0; i < length; i++)
			addresses[devices][i] = (char)toupper(list[i]);
		list += length + (list[length] == ',');
	}
	return true;
}

bool exists(CUdevice device)
{
	return device >= 0 && device < devices;
}

bool are_peers(int one, int other)
{
	return one != other && one != lone_device && other != lone_device;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER(0, STANDIN_NO_FAULT);
	*count = devices;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER(0, STANDIN_NO_FAULT);
	*device = ordinal;
	return exists(ordinal) ? CUDA_SUCCESS : misuse(CUDA_ERROR_INVALID_DEVICE, "no such device");
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
	ENTER(0, STANDIN_NO_FAULT);
	snprintf(name, (size_t)len, "stand-in %d (not a GPU)", dev);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
	ENTER(0, STANDIN_NO_FAULT);
	if (!exists(dev))
		return misuse(CUDA_ERROR_INVALID_DEVICE, "no such device");
	if (snprintf(pciBusId, (size_t)len, "%s", addresses[dev]) >= len)
		return misuse(CUDA_ERROR_INVALID_VALUE, "too little room");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
	ENTER(0, STANDIN_NO_FAULT);
	if (!exists(dev))
		return misuse(CUDA_ERROR_INVALID_DEVICE, "no such device");
	switch (attrib) {
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		*pi = compute_major();
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		*pi = has_dmabuf();
		return CUDA_SUCCESS;
	default:
		return misuse(CUDA_ERROR_INVALID_VALUE, "the stand-in lacks this attribute");
	}
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
	ENTER(0, STANDIN_NO_FAULT);
	*canAccessPeer = are_peers(dev, peerDev);
	return CUDA_SUCCESS;
}
