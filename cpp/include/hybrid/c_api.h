/* Runs a model made by `hybrid-tools compile`. This is the stable ABI; <hybrid/model.h> wraps it for C++.
 *
 * A model is read-only, and any number of threads may use it. A context holds the buffers of one run and the state
 * between runs, and is for one thread at a time.
 * A compiled model is native code: load only files that you would run as programs. */
#ifndef HYBRID_C_API_H
#define HYBRID_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hybrid_model hybrid_model;
typedef struct hybrid_context hybrid_context;

typedef enum hybrid_status {
  HYBRID_OK = 0,
  HYBRID_CANNOT_READ = 1,  /* the file is missing or unreadable */
  HYBRID_BAD_MODEL = 2,    /* it is no model, or is cut or damaged */
  HYBRID_UNSUPPORTED = 3,  /* it needs a newer runtime, another CPU, or something that the system refuses */
  HYBRID_BAD_ARGUMENT = 4, /* a wrong name, index, dtype, shape or thread count */
  HYBRID_OUT_OF_MEMORY = 5
} hybrid_status;

/* The numbers are those of .params files. */
typedef enum hybrid_dtype {
  HYBRID_FLOAT32 = 0,
  HYBRID_FLOAT64 = 1,
  HYBRID_FLOAT16 = 2,
  HYBRID_UINT8 = 3,
  HYBRID_INT32 = 4,
  HYBRID_INT8 = 5,
  HYBRID_INT64 = 6,
  HYBRID_BOOL = 7,
  HYBRID_INT16 = 8,
  HYBRID_UINT16 = 9,
  HYBRID_UINT32 = 10,
  HYBRID_UINT64 = 11
} hybrid_dtype;

/* State, such as a cache of keys and values, is what a run updates in place and the next one goes on from. */
typedef enum hybrid_side { HYBRID_INPUT = 0, HYBRID_OUTPUT = 1, HYBRID_STATE = 2 } hybrid_side;

/* A dense row-major array. Its pointers last as long as the model or context that it came from. */
typedef struct hybrid_tensor {
  const char* name;
  hybrid_dtype dtype;
  size_t rank;
  const int64_t* shape;
  size_t size; /* in elements */
  size_t bytes;
  void* data; /* aligned to 64 bytes; null when it comes from hybrid_model_tensor */
} hybrid_tensor;

/* Why this thread's last failed call failed. */
const char* hybrid_last_error(void);

const char* hybrid_dtype_name(hybrid_dtype dtype);

hybrid_status hybrid_model_load(const char* path, hybrid_model** model);
/* Contexts keep what they need of the model, so it may be freed before them. */
void hybrid_model_free(hybrid_model* model);
const char* hybrid_model_target(const hybrid_model* model);

/* A signature is one set of input shapes that the model was compiled for. All have the same names. Where sizes vary, its
 * number stands for the sizes of the example that it was compiled from. */
size_t hybrid_model_signature_count(const hybrid_model* model);
size_t hybrid_model_tensor_count(const hybrid_model* model, hybrid_side side);
hybrid_status hybrid_model_find_tensor(const hybrid_model* model, hybrid_side side, const char* name, size_t* index);
/* It fails for the outputs of a model whose shapes depend on data. Their ranks and their axes' names are known. */
hybrid_status hybrid_model_tensor(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                  hybrid_tensor* tensor);
hybrid_status hybrid_model_tensor_rank(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                       size_t* rank);
/* "" for an axis of fixed extent. For one that varies, a size's name or a formula in those, such as "height // 2". */
hybrid_status hybrid_model_axis_name(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                     size_t axis, const char** name);
/* A number that stands for these input shapes, which are matched as by hybrid_context_select_shapes. Sizes other than
 * an example's get a number beyond the signatures, for which the model keeps some hundred bytes until it is freed. */
hybrid_status hybrid_model_find_signature(const hybrid_model* model, const hybrid_tensor* inputs, size_t count,
                                          size_t* signature);

/* Starts at signature 0, with inputs and state of zeros. `threads` includes the caller; 0 means HYBRID_NUM_THREADS,
 * else OMP_NUM_THREADS, else the CPUs that the process may use. Contexts share the process's workers, so one gets fewer
 * threads while it and the others that are running want more than there are CPUs. */
hybrid_status hybrid_context_create(const hybrid_model* model, int threads, hybrid_context** context);
void hybrid_context_free(hybrid_context* context);
hybrid_status hybrid_context_set_threads(hybrid_context* context, int threads);
/* Restarts the random numbers of a model that draws any. A new context has seed 0. */
hybrid_status hybrid_context_seed(hybrid_context* context, uint64_t seed);
/* Sets the state to zeros, as in a new context. */
hybrid_status hybrid_context_reset(hybrid_context* context);
/* Changes the tensors' shapes, or nothing if it fails. Their addresses stay, unless sizes vary and a tensor needs more
 * room than it has had: then it moves, and its old memory is valid but no longer used. So take the tensors again.
 * State that keeps its shapes keeps its content. Other shapes are refused from a run until the next reset. */
hybrid_status hybrid_context_select(hybrid_context* context, size_t signature);
/* The same for the first signature of fixed shapes that has these, or else the first of varying sizes that takes them.
 * Only the name, rank and shape of each of `inputs` are read. An input may be left out if others give its sizes. */
hybrid_status hybrid_context_select_shapes(hybrid_context* context, const hybrid_tensor* inputs, size_t count);
/* If the model's shapes depend on data, take the outputs after each run, which may move them as a select would. Before
 * the first run, and after a select or a run that failed, there are none to take. */
hybrid_status hybrid_context_tensor(hybrid_context* context, hybrid_side side, size_t index, hybrid_tensor* tensor);
/* Computes the outputs from the inputs, which it leaves as they are, and updates the state. It allocates nothing,
 * unless shapes depend on data and need more room than they have had. If it fails, as it does when a cache is full, the
 * state is unchanged. */
hybrid_status hybrid_context_run(hybrid_context* context);

#ifdef __cplusplus
}
#endif

#endif
