mem_sources = files(
  'allocations.c',
  'bindings.c',
  'heap.c',
  'ipc.c',
  'mapping.c',
  'memfd.c',
  'segment.c',
  'stale.c',
)

# Only the header is needed: the driver is loaded at run time, on first use.
cuda_args = []
cuda_found = false
foreach folder : get_option('cuda').disabled() ? [] : ['', get_option('gpu_include')]
  args = folder == '' ? [] : ['-isystem', folder]
  if not cuda_found and cc.has_header_symbol('cuda.h', 'cuPointerGetAttributes', args: args)
    cuda_found = true
    cuda_args = args
  endif
endforeach
get_option('cuda').require(cuda_found, error_message: 'cuda.h is missing; set -Dgpu_include')
cuda = declare_dependency(compile_args: cuda_args)
mem_sources += cuda_found ? files('cuda.c', 'cuda_copy.c', 'cuda_gpudirect.c', 'cuda_vmm.c') : files('no_cuda.c')
