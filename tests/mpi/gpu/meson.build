mpi_device = shared_library(
  'mpi-device',
  'device.c',
  'driver_calls.c',
  '../../cuda/load.c',
  dependencies: cuda,
)
accelerator = []
if ompi_components.length() > 0 and ompi_version.startswith('5.')
  accelerator = [
    shared_module(
      'mca_accelerator_standin',
      'accelerator.c',
      name_prefix: '',
      link_with: mpi_device,
      dependencies: ompi_headers,
    ),
  ]
endif
