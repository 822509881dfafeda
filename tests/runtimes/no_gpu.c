// Enough of CUDA 13 for ONNX Runtime to find its kernels on a machine with no GPU. Every other function that it imports
// is linked to succeed(), so nothing is computed.
#include <stdlib.h>
#include <string.h>

enum { kCudaVersion = 13000, kAmpere = 8, kMajorVersionAttribute = 75, kMinorVersionAttribute = 76 };
static const size_t kMemory = (size_t)1 << 35;

// The start of cudaDeviceProp.
struct Properties {
  char names[288];
  size_t memory, shared_memory;
  int registers, warp_size;
  size_t pitch;
  int threads, block_limits[3], grid_limits[3];
  size_t constant_memory;
  int major, minor;
  size_t alignments[2];
  int processors;
};

long succeed(void) { return 0; }
const char* describe_error(void) { return "there is no GPU"; }
long cudnnGetVersion(void) { return 91200; }

int allocate(void** memory, size_t bytes) { return (*memory = calloc(1, bytes + 1)) == NULL; }
int make_handle(void** handle) { return allocate(handle, 256); }
int copy(void* target, const void* source, size_t bytes) { return memmove(target, source, bytes) != target; }
int give_version(int* version) { return *version = kCudaVersion, 0; }
int cudaGetDeviceCount(int* count) { return *count = 1, 0; }
int cudaGetDevice(int* device) { return *device = 0; }
int cudaStreamIsCapturing(void* stream, int* capturing) { return (void)stream, *capturing = 0; }
int cudaMemGetInfo(size_t* unused, size_t* total) { return *unused = *total = kMemory, 0; }

int cudaDeviceGetAttribute(int* value, int attribute) {
  *value = attribute == kMajorVersionAttribute ? kAmpere : attribute == kMinorVersionAttribute ? 0 : 1024;
  return 0;
}

int cudaGetDeviceProperties(struct Properties* properties) {
  *properties = (struct Properties){.memory = kMemory, .warp_size = 32, .threads = 1024, .major = kAmpere, .processors = 64};
  return 0;
}
