// How many threads the calling thread's operators use. `at::set_num_threads` would change that for the whole process.

#include <c10/macros/Export.h>
#include <dlfcn.h>

namespace at {
TORCH_API int get_num_threads();
}

extern "C" {

// `counts` is OpenMP's and MKL's, and is replaced by those that were in force. MKL takes 0 for the process's own.
void relcache_swap_threads(int* counts) {
  // Not every build of libtorch has both.
  static auto openmp = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  static auto mkl = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "MKL_Set_Num_Threads_Local"));
  // This also has libtorch set up a new thread, which it would otherwise do later and over these.
  int before = at::get_num_threads();
  if (openmp) openmp(counts[0]);
  counts[0] = before;
  if (mkl) counts[1] = mkl(counts[1]);
}
}
