// The calls that CuPy makes to CUDA's runtime and driver, for two devices made of host memory.
// Work is done as soon as it is queued, so this says nothing about races between blocks or streams.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace {

const int DEVICES = 2, HOST = -1;
const size_t CAPACITY = size_t(4) << 30;
struct Allocation { size_t size; int device; };
std::map<size_t, Allocation> allocations;
size_t used[DEVICES];
thread_local int current;
std::recursive_mutex lock;

const Allocation* owner(const void* pointer) {
    std::lock_guard held(lock);
    auto after = allocations.upper_bound(size_t(pointer));
    if (after == allocations.begin()) return nullptr;
    --after;
    return size_t(pointer) < after->first + after->second.size ? &after->second : nullptr;
}

cudaError_t allocate(void** pointer, size_t size, int device) {
    std::lock_guard held(lock);
    if (device != HOST && size > CAPACITY - used[device]) return cudaErrorMemoryAllocation;
    if (posix_memalign(pointer, 512, size)) return cudaErrorMemoryAllocation;
    memset(*pointer, 0xff, size < 1 << 24 ? size : 1 << 24);  // NaN, so that reading it unwritten shows
    allocations[size_t(*pointer)] = {size, device};
    if (device != HOST) used[device] += size;
    return cudaSuccess;
}

// The null stream is that of whichever device is current.
struct Stream { long synchronisations; int device; };
int device_of(void* stream) { return stream ? ((Stream*)stream)->device : current; }
struct Event { std::chrono::steady_clock::time_point time; int device; };

enum State { READY, AT_WARP, AT_BLOCK, DONE };
struct Fiber { State state; jmp_buf place; char* stack; unsigned long long offered; } fibers[1024];
jmp_buf scheduler;
bool (*entry)(void**, bool);
void** arguments;
int running;
std::set<void*> ours;  // CuPy's kernels leave before barriers, which GPUs tolerate

void park(State state) {
    fibers[running].state = state;
    if (!_setjmp(fibers[running].place)) _longjmp(scheduler, 1);
}

void thread_after_thread() {
    for (;; park(DONE)) entry(arguments, false);
}

void resume(int thread);

// Each warp runs as far as it can before the next one starts, which exposes a missing barrier.
bool run_block(int threads, bool backwards) {
    int warps = (threads + 31) / 32;
    for (int thread = 0; thread < threads; ++thread) fibers[thread].state = READY;
    for (;;) {
        for (int turn = 0; turn < warps; ++turn) {
            int first = 32 * (backwards ? warps - 1 - turn : turn), count = std::min(32, threads - first);
            for (int waiting = count; waiting;) {
                waiting = 0;
                for (int lane = 0; lane < count; ++lane) {
                    int thread = first + (backwards ? count - 1 - lane : lane);
                    if (fibers[thread].state == READY || fibers[thread].state == AT_WARP) resume(thread);
                    waiting += fibers[thread].state == AT_WARP;
                }
            }
        }
        int waiting = 0;
        for (int thread = 0; thread < threads; ++thread)
            if (fibers[thread].state == AT_BLOCK) fibers[thread].state = READY, ++waiting;
        if (!waiting) return true;
        if (waiting != threads && ours.count((void*)entry)) break;  // some threads left while others wait
    }
    for (Fiber& fiber : fibers) fiber.stack = nullptr;  // they start afresh
    return false;
}

}  // namespace

extern "C" {

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
long waits, launches;
long orderings[DEVICES][DEVICES];  // how often a stream of the first device has waited for an event of the second
int capabilities[DEVICES] = {90, 90};
bool backwards;  // the order of blocks, warps and lanes

void __syncthreads() { park(AT_BLOCK); }
void __syncwarp(unsigned) { park(AT_WARP); }

unsigned long long exchange(unsigned long long mine, int lane) {
    fibers[running].offered = mine;
    park(AT_WARP);
    const Fiber& other = fibers[running / 32 * 32 + lane];
    unsigned long long theirs = other.state == AT_WARP ? other.offered : ~0ull;
    park(AT_WARP);
    return theirs;
}

bool reachable(const void* argument, size_t size, bool is_pointer) {
    for (size_t at = 0; at < size / 8; ++at) {
        void* word = ((void* const*)argument)[at];
        const Allocation* found = owner(word);
        if (found ? found->device != current : is_pointer && word) return false;
    }
    return true;
}

int cuLaunchKernel(void* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned, void* stream, void** args, void**) {
    std::lock_guard held(lock);
    if (!gx || gx >> 31 || gy > 65535 || gz > 65535 || !bx || bx * by * bz > 1024) return 1;
    if (device_of(stream) != current) return 400;
    entry = (bool (*)(void**, bool))kernel, arguments = args, gridDim = {gx, gy, gz}, blockDim = {bx, by, bz};
    if (!entry(args, true)) return 700;
    ++launches;
    for (size_t blocks = size_t(gx) * gy * gz, turn = 0; turn < blocks; ++turn) {
        size_t block = backwards ? blocks - 1 - turn : turn;
        blockIdx = {unsigned(block % gx), unsigned(block / gx % gy), unsigned(block / gx / gy)};
        if (!run_block(bx * by * bz, backwards)) return 719;
    }
    return 0;
}

// A real binary is only accepted. Anything else is the path of a library that g++ built.
int cuModuleLoadData(void** module, const char* image) {
    return (*module = dlopen(image[0] == '/' ? image : nullptr, RTLD_LAZY)) ? 0 : (fputs(dlerror(), stderr), 200);
}
int cuModuleUnload(void*) { return 0; }
int cuModuleGetFunction(void** kernel, void* module, const char* name) {
    *kernel = dlsym(module, ("enter_" + std::string(name)).c_str());
    if (strstr(name, "tensorlite")) ours.insert(*kernel);
    return *kernel ? 0 : 500;
}
int cuGetErrorName(int status, const char** text) {
    *text = status == 700 ? "memory of another device" : status == 719 ? "stalled at a barrier" : "refused";
    return 0;
}
int cuGetErrorString(int status, const char** text) { return cuGetErrorName(status, text); }

#define CALL(name, ...) cudaError_t cuda##name(__VA_ARGS__)
#define DOES(...) { __VA_ARGS__; return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return "cudaError"; }
const char* cudaGetErrorString(cudaError_t) { return "the stand-in refused"; }
CALL(GetLastError) DOES()
CALL(DriverGetVersion, int* version) DOES(*version = 13000)
CALL(RuntimeGetVersion, int* version) DOES(*version = 13000)
CALL(GetDeviceCount, int* count) DOES(*count = DEVICES)
CALL(GetDevice, int* device) DOES(*device = current)
CALL(SetDevice, int device) DOES(if (device < 0 || device >= DEVICES) return cudaErrorInvalidDevice; current = device)
CALL(DeviceCanAccessPeer, int* can, int, int) DOES(*can = 0)
CALL(DeviceGetAttribute, int* value, cudaDeviceAttr which, int device) DOES(
    *value = which == cudaDevAttrComputeCapabilityMajor   ? capabilities[device] / 10
             : which == cudaDevAttrComputeCapabilityMinor ? capabilities[device] % 10
             : which == cudaDevAttrMultiProcessorCount    ? 132 : 0)
CALL(GetDeviceProperties, cudaDeviceProp* all, int) DOES(
    *all = {}; strcpy(all->name, "Stand-in"); all->major = 9; all->totalGlobalMem = CAPACITY;
    all->multiProcessorCount = 132; all->warpSize = 32)

CALL(Malloc, void** pointer, size_t size) { return allocate(pointer, size, current); }
CALL(HostAlloc, void** pointer, size_t size, unsigned) { return allocate(pointer, size, HOST); }
CALL(Free, void* pointer) DOES(
    std::lock_guard held(lock);
    if (auto found = owner(pointer); found && found->device != HOST) used[found->device] -= found->size;
    allocations.erase(size_t(pointer)); free(pointer))
CALL(FreeHost, void* pointer) { return cudaFree(pointer); }
CALL(MemGetInfo, size_t* free, size_t* total) DOES(*free = CAPACITY - used[current]; *total = CAPACITY)
CALL(PointerGetAttributes, cudaPointerAttributes* all, const void* pointer) DOES(
    *all = {};
    if (auto found = owner(pointer)) {
        all->type = found->device == HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
        all->device = found->device == HOST ? 0 : found->device, all->devicePointer = (void*)pointer;
    })
CALL(Memcpy, void* to, const void* from, size_t size, cudaMemcpyKind) DOES(++waits; memcpy(to, from, size))
CALL(MemcpyAsync, void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t) DOES(
    waits += !owner(to) || !owner(from);  // pageable memory makes a copy wait
    memcpy(to, from, size))
CALL(MemcpyPeer, void* to, int, const void* from, int, size_t size) DOES(memcpy(to, from, size))
CALL(Memset, void* to, int value, size_t size) DOES(memset(to, value, size))
CALL(MemsetAsync, void* to, int value, size_t size, cudaStream_t) DOES(memset(to, value, size))

CALL(DeviceSynchronize) DOES(++waits)
CALL(StreamCreate, cudaStream_t* stream) DOES(*stream = (cudaStream_t) new Stream{0, current})
CALL(StreamCreateWithFlags, cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
CALL(StreamCreateWithPriority, cudaStream_t* stream, unsigned, int) { return cudaStreamCreate(stream); }
CALL(StreamDestroy, cudaStream_t stream) DOES(delete (Stream*)stream)
CALL(StreamSynchronize, cudaStream_t stream) DOES(++waits; if (stream) ++((Stream*)stream)->synchronisations)
CALL(StreamQuery, cudaStream_t) DOES()
CALL(StreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned) DOES(
    ++orderings[device_of(stream)][((Event*)event)->device])
CALL(StreamIsCapturing, cudaStream_t, cudaStreamCaptureStatus* status) DOES(*status = cudaStreamCaptureStatusNone)
CALL(EventCreateWithFlags, cudaEvent_t* event, unsigned) DOES(*event = (cudaEvent_t) new Event{{}, current})
CALL(EventDestroy, cudaEvent_t event) DOES(delete (Event*)event)
CALL(EventRecord, cudaEvent_t event, cudaStream_t stream) DOES(
    if (((Event*)event)->device != device_of(stream)) return cudaErrorInvalidResourceHandle;
    ((Event*)event)->time = std::chrono::steady_clock::now())
CALL(EventQuery, cudaEvent_t) DOES()
CALL(EventSynchronize, cudaEvent_t) DOES(++waits)
CALL(EventElapsedTime, float* milliseconds, cudaEvent_t start, cudaEvent_t end) DOES(
    *milliseconds = std::chrono::duration<float, std::milli>(((Event*)end)->time - ((Event*)start)->time).count())

}  // extern "C"

namespace {

void resume(int thread) {
    Fiber& fiber = fibers[running = thread];
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    if (_setjmp(scheduler)) return;
    if (fiber.stack) _longjmp(fiber.place, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_size = 1 << 16;
    start.uc_stack.ss_sp = fiber.stack = new char[start.uc_stack.ss_size];
    makecontext(&start, thread_after_thread, 0);
    setcontext(&start);
}

}  // namespace
