/* The part of `capture` and `swap` that runs inside the watched program.
 *
 * The CUDA driver loads it through CUDA_INJECTION64_PATH, and it subscribes to CUPTI's driver
 * callbacks. It does only what cannot afford a trip to another process: it counts launches and
 * substitutes function handles. For all else it stops the calling thread and makes the calls that
 * ptxsplice asks for. The two share `struct shared`, which agent.py mirrors, and pass the turn with
 * one byte on a socket.
 *
 * It includes no CUDA header, so that any C compiler builds it.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t word;

enum { CALLBACKS = 2048, SLOTS = 1 << 17, ARGUMENTS = 15 };
enum { ENTER, EXIT };
enum role { UNWATCHED, BEFORE, AFTER, LAUNCH, LAUNCH_EX, GRAPH_LAUNCH, FUNCTION, COPY };
enum order { CALL, RESUME, RESUME_UNTIL_EXIT };
enum { DRIVER_DOMAIN = 1, PER_THREAD_STREAM = 2, PATIENCE_SECONDS = 5 };

struct callback_data { /* CUpti_CallbackData, as far as it is used */
  int site;
  const char *function_name;
  word *parameters;
  int *result;
  const char *symbol_name;
  void *context;
  uint32_t context_id;
};

struct slot { /* A function or graph in one context. Only ptxsplice adds and removes these. */
  word handle, context, launches, stop_at, replacement;
};

struct shared {
  word address, descriptor; /* of this memory, in the program */
  word callback, site, parameters, result, context, counted, replaced; /* why a thread stopped */
  word order, arguments[ARGUMENTS], returned;
  char function[64];
  word recordings; /* streams that are being recorded into graphs */
  uint8_t roles[CALLBACKS], per_thread[CALLBACKS];
  struct slot slots[SLOTS];
  /* Room for arguments and data follows. */
};

static struct shared *shared;
static void *driver;
static int (*stream_is_capturing)(word, int *);
static int channel = -1;
static int stopped; /* some thread has the turn */
static word crossings; /* odd while that thread is in the driver */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static __thread int serving, holding;
static __thread word replaced; /* the handle that this thread's launch had */

static void complain(const char *problem, const char *detail) {
  fprintf(stderr, "ptxsplice: %s (%s); process %d runs on unwatched\n", problem, detail, getpid());
}

/* Give ptxsplice the turn, and wait to get it back. */
static int exchange(void) {
  char byte = 0;
  ssize_t count;
  do count = send(channel, &byte, 1, MSG_NOSIGNAL);
  while (count < 0 && errno == EINTR);
  if (count == 1) {
    do count = recv(channel, &byte, 1, 0);
    while (count < 0 && errno == EINTR);
  }
  if (count != 1) {
    complain("the connection is lost", count ? strerror(errno) : "ptxsplice has ended");
    channel = -1;
  }
  return count == 1;
}

static void cross(void) { __atomic_add_fetch(&crossings, 1, __ATOMIC_RELAXED); }

/* Every function that is asked for takes only integers and pointers, and ignores extra ones. */
static void call(void) {
  word (*function)(word, word, word, word, word, word, word, word, word, word, word, word, word,
                   word, word);
  const word *a = shared->arguments;
  *(void **)&function = dlsym(driver, shared->function);
  cross();
  if (function)
    shared->returned = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                                a[11], a[12], a[13], a[14]);
  else
    shared->function[0] = 0;
  cross();
}

static void release(void) {
  holding = 0;
  __atomic_store_n(&stopped, 0, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&turn);
}

static void stop(uint32_t callback, const struct callback_data *data, int counted) {
  int saved_errno = errno;
  if (holding) cross();
  else pthread_mutex_lock(&turn);
  __atomic_store_n(&stopped, 1, __ATOMIC_RELEASE);
  shared->callback = callback;
  shared->site = data->site;
  shared->parameters = (word)data->parameters;
  shared->result = (word)data->result;
  shared->context = data->context_id;
  shared->counted = counted;
  shared->replaced = replaced;
  serving = 1;
  while (channel >= 0 && exchange() && shared->order == CALL) call();
  serving = 0;
  holding = channel >= 0 && shared->order == RESUME_UNTIL_EXIT && data->site == ENTER;
  if (holding) cross();
  else release();
  errno = saved_errno;
}

/* Other threads must not change memory while a launch is looked at. But the stopped thread may be
 * waiting in the driver for a kernel that needs this very call, so that wait has an end. */
static void wait_for_stopped_thread(void) {
  while (__atomic_load_n(&stopped, __ATOMIC_ACQUIRE) && !holding) {
    word before = __atomic_load_n(&crossings, __ATOMIC_RELAXED);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (!pthread_mutex_timedlock(&turn, &deadline)) {
      pthread_mutex_unlock(&turn);
      return;
    }
    if (before % 2 && before == __atomic_load_n(&crossings, __ATOMIC_RELAXED)) return;
  }
}

static word mixed(word value) { return value * 0x9e3779b97f4a7c15u >> 32; }

/* ptxsplice keeps some slots empty, so the search ends. */
static struct slot *find(word handle, word context) {
  for (word at = mixed(handle);; at++) {
    struct slot *slot = &shared->slots[at % SLOTS];
    word held = __atomic_load_n(&slot->handle, __ATOMIC_ACQUIRE);
    if (!held) return NULL;
    if (held == handle && slot->context == context) return slot;
  }
}

static int is_recorded(uint32_t callback, word stream) {
  int status = 0;
  if (!shared->recordings) return 0;
  serving = 1;
  stream_is_capturing(!stream && shared->per_thread[callback] ? PER_THREAD_STREAM : stream, &status);
  serving = 0;
  return status;
}

static void enter_launch(uint32_t callback, enum role role, const struct callback_data *data) {
  word *parameters = data->parameters, *handle = &parameters[role == LAUNCH_EX];
  if (!parameters[0] || !*handle) return; /* the driver is about to refuse it */
  word stream = role == LAUNCH      ? parameters[5]
                : role == LAUNCH_EX ? ((word *)parameters[0])[4]
                                    : parameters[1];
  if (is_recorded(callback, stream)) return; /* it is seen when its graph is instantiated */
  struct slot *slot = find(*handle, data->context_id);
  if (!slot || __atomic_add_fetch(&slot->launches, 1, __ATOMIC_RELAXED) >= slot->stop_at) {
    stop(callback, data, slot != NULL);
    slot = find(*handle, data->context_id);
  } else {
    wait_for_stopped_thread();
  }
  word replacement = slot ? slot->replacement : 0;
  if (replacement) {
    replaced = *handle;
    *handle = replacement;
  }
}

static void on_call(void *unused, int domain, uint32_t callback, const struct callback_data *data) {
  (void)unused;
  if (serving || !shared || domain != DRIVER_DOMAIN || callback >= CALLBACKS) return;
  enum role role = shared->roles[callback];
  if (data->site == ENTER) {
    if (role == COPY) wait_for_stopped_thread();
    if (role == BEFORE) stop(callback, data, 0);
    if (role == LAUNCH || role == LAUNCH_EX || role == GRAPH_LAUNCH) enter_launch(callback, role, data);
    return;
  }
  int failed = *data->result;
  if (role == COPY) return;
  if (holding || role == AFTER || (replaced && failed)) stop(callback, data, 0);
  replaced = 0;
  if (failed) return;
  if (role == FUNCTION && !find(*(word *)data->parameters[0], data->context_id)) stop(callback, data, 0);
}

/* ptxsplice answers a connection with the size and the descriptor of the shared memory. */
static struct shared *connected(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(channel, (struct sockaddr *)&address, sizeof address)) return NULL;

  word size;
  int descriptor;
  union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof descriptor)]; } control;
  struct iovec part = {&size, sizeof size};
  struct msghdr message = {
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t count;
  do count = recvmsg(channel, &message, MSG_CMSG_CLOEXEC);
  while (count < 0 && errno == EINTR);
  if (count != sizeof size || !CMSG_FIRSTHDR(&message)) return NULL;
  memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
  struct shared *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) return NULL;
  memory->address = (word)memory;
  memory->descriptor = descriptor;
  return memory;
}

static int is_copy(const char *name) {
  return !strncmp(name, "cuMemcpy", 8) || !strncmp(name, "cuMemset", 8);
}

static int subscribed(void *cupti) {
  int (*subscribe)(void **, void *, void *), (*enable)(uint32_t, void *, int, uint32_t);
  int (*name_of)(int, uint32_t, const char **);
  void *subscriber;
  if (!cupti) return 0;
  *(void **)&subscribe = dlsym(cupti, "cuptiSubscribe");
  *(void **)&enable = dlsym(cupti, "cuptiEnableCallback");
  *(void **)&name_of = dlsym(cupti, "cuptiGetCallbackName");
  if (!subscribe || !enable || !name_of || subscribe(&subscriber, (void *)on_call, NULL)) return 0;
  for (uint32_t callback = 0; callback < CALLBACKS; callback++) {
    const char *name = NULL;
    if (!name_of(DRIVER_DOMAIN, callback, &name) && name && is_copy(name)) shared->roles[callback] = COPY;
    if (shared->roles[callback]) enable(1, subscriber, DRIVER_DOMAIN, callback);
  }
  return 1;
}

/* A process can use only one CUPTI, so one that it has loaded comes before those in `paths`. */
static int subscribed_to_any(const char *paths) {
  int done = 0;
  for (int must_be_loaded = 1; must_be_loaded >= 0 && !done; must_be_loaded--) {
    char *list = strdup(paths), *rest = list, *path;
    while (!done && (path = strsep(&rest, ":")))
      done = *path && subscribed(dlopen(path, RTLD_LAZY | (must_be_loaded ? RTLD_NOLOAD : 0)));
    free(list);
  }
  return done;
}

static void forget_in_child(void) {
  if (channel >= 0) close(channel);
  channel = -1;
  shared = NULL;
}

int InitializeInjection(void) {
  const char *path = getenv("PTXSPLICE_AGENT_SOCKET"), *cuptis = getenv("PTXSPLICE_AGENT_CUPTI");
  if (shared || !path || !cuptis) return 1;
  driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver) *(void **)&stream_is_capturing = dlsym(driver, "cuStreamIsCapturing");
  if (!stream_is_capturing) {
    complain("the driver cannot be opened", "libcuda.so.1");
  } else if (!(shared = connected(path))) {
    complain("cannot connect", strerror(errno));
  } else if (!subscribed_to_any(cuptis)) {
    complain("no CUPTI takes a subscriber", "it is missing, or a profiler is attached");
  } else {
    pthread_atfork(NULL, NULL, forget_in_child);
    exchange(); /* says that all is well */
    return 1;
  }
  forget_in_child();
  return 1;
}
