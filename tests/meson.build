# Without libFuzzer they are only compiled, for the linters.
foreach target : ['body', 'config', 'image', 'tensors']
  if get_option('fuzzers')
    executable('fuzz-' + target, 'fuzz' / target + '.c', dependencies: daemon, link_args: '-fsanitize=fuzzer')
  else
    static_library('fuzz-' + target, 'fuzz' / target + '.c', dependencies: daemon)
  endif
endforeach
if not get_option('tests')
  subdir_done()
endif

executable('probe', 'probe.c', dependencies: [defense, training])

unit = executable(
  'unit-tests',
  'unit/main.c',
  'unit/test_backward.c',
  'unit/test_confined.c',
  'unit/test_convolutions.c',
  'unit/test_curve.c',
  'unit/test_folded.c',
  'unit/test_image.c',
  'unit/test_kernels.c',
  'unit/test_kmeans.c',
  'unit/test_limits.c',
  'unit/test_upload.c',
  'unit/test_vote.c',
  'unit/test_weights_file.c',
  'unit/test_workers.c',
  dependencies: [daemon, training, dependency('check')],
)
test('unit', unit, timeout: 600)
