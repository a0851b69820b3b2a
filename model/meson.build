glib = dependency('glib-2.0', version: '>=2.72', include_type: 'system')
openmp = dependency('openmp')
model_dependencies = [
  glib,
  openmp,
  cc.find_library('m'),
  cc.find_library('dnnl', has_headers: 'dnnl.h'),
  dependency('threads'),
]
foreach name : ['libcjson', 'libexif', 'libjpeg', 'libwebp', 'libwebpdemux', 'libxxhash', 'spng']
  model_dependencies += dependency(name, include_type: 'system')
endforeach

# A copy of ONNX Runtime in the checkout is installed with the programs.
fs = import('fs')
own_runtime = meson.project_source_root() / 'build-onnxruntime'
private_rpath = ''
if get_option('onnxruntime').allowed() and fs.is_file(own_runtime / 'VERSION_NUMBER')
  # Meson removes this library's directory from RUNPATH on installation; it would keep an -rpath flag.
  onnxruntime = declare_dependency(
    compile_args: ['-isystem', own_runtime / 'include'],
    dependencies: cc.find_library('onnxruntime', dirs: own_runtime / 'lib'),
  )
  private_folder = prefix / get_option('libdir') / 'purifyd'
  install_data(own_runtime / 'lib/libonnxruntime.so.1', install_dir: private_folder, follow_symlinks: true)
  install_data(own_runtime / 'LICENSE', own_runtime / 'ThirdPartyNotices.txt', install_dir: datadir / 'onnxruntime')
  private_rpath = '$ORIGIN' / run_command(from_bindir, private_folder, check: true).stdout().strip()
else
  onnxruntime = dependency('libonnxruntime', version: '>=1.18', include_type: 'system', required: get_option('onnxruntime'))
endif

optional_sources = [onnxruntime.found() ? 'classifier/onnx.c' : 'classifier/onnx_absent.c']
model_dependencies += onnxruntime
summary('onnxruntime', onnxruntime.found(), section: 'Features', bool_yn: true)
foreach format, library : {
  'avif': dependency('libavif', version: '>=0.11', include_type: 'system', required: get_option('avif')),
  'bmp': dependency('gdk-pixbuf-2.0', include_type: 'system', required: get_option('bmp')),
  'gif': cc.find_library('gif', has_headers: 'gif_lib.h', required: get_option('gif')),
  'heic': dependency('libheif', version: '>=1.13', include_type: 'system', required: get_option('heic')),
  'tiff': dependency('libtiff-4', version: '>=4.5', include_type: 'system', required: get_option('tiff')),
}
  build_config.set(format.to_upper() + '_DECODER', library.found() ? 'decode_' + format : 'NULL')
  optional_sources += library.found() ? 'image' / format + '.c' : []
  model_dependencies += library
  summary(format, library.found(), section: 'Features', bool_yn: true)
endforeach

# Instruction-set flags go on these objects only; kernels.c chooses among them at run time.
variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  wide = ['-mavx2', '-mfma']
  # Four times quicker under UBSan. The baseline and portable kernels keep that one check.
  if get_option('b_sanitize').contains('undefined')
    wide += ['-O2', '-fno-sanitize=pointer-overflow']
  endif
  variants += {
    'avx2': wide,
    'avx512': wide + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mavx512vnni'],
  }
endif
# GCC would regroup the integer sums until they no longer fit in registers.
keep_order = cc.get_supported_arguments('-fno-tree-reassoc')
kernel_variants = []
foreach variant, flags : variants
  kernel_variants += static_library(
    'kernels_' + variant,
    'kernels/vector.c',
    'kernels/vector_blend.c',
    'kernels/vector_convolve.c',
    'kernels/vector_dense.c',
    'kernels/vector_descend.c',
    'kernels/vector_greedy.c',
    'kernels/vector_nearest.c',
    'kernels/vector_predict.c',
    'kernels/vector_scatter.c',
    c_args: flags + ['-DVARIANT=' + variant, '-ffp-contract=fast'] + keep_order,
    include_directories: root,
    dependencies: glib,
  )
endforeach

model = declare_dependency(
  link_with: static_library(
    'model',
    'base/confined.c',
    'base/cores.c',
    'base/crew.c',
    'base/error.c',
    'base/json.c',
    'base/paths.c',
    'base/text_file.c',
    'classifier/classifier.c',
    'classifier/description.c',
    'classifier/hints.c',
    'classifier/labels.c',
    'classifier/processor.c',
    'classifier/resnet.c',
    'codebook/codebook.c',
    'codebook/index.c',
    'codebook/patches.c',
    'codebook/tree.c',
    'detection/calibration.c',
    'detection/grain.c',
    'files/snapshot.c',
    'files/tensor_file.c',
    'files/weights_file.c',
    'image/decode.c',
    'image/formats.c',
    'image/image.c',
    'image/jpeg.c',
    'image/pixel_pool.c',
    'image/png.c',
    'image/resize.c',
    'image/webp.c',
    'kernels/kernels.c',
    'kernels/mixture.c',
    'kernels/portable.c',
    'kernels/short_layer.c',
    'network/direct.c',
    'network/graph.c',
    'network/network.c',
    'network/onednn.c',
    'network/pool.c',
    'network/reverse.c',
    'network/rounding.c',
    'network/session.c',
    'network/sparse.c',
    'network/sparse_plan.c',
    'network/winograd.c',
    'pixelcnn/batch.c',
    'pixelcnn/context.c',
    'pixelcnn/curve.c',
    'pixelcnn/encoder.c',
    'pixelcnn/encoder_plan.c',
    'pixelcnn/folded.c',
    'pixelcnn/lockstep.c',
    'pixelcnn/pixelcnn.c',
    'pixelcnn/scan.c',
    'pixelcnn/transposed.c',
    optional_sources,
    link_with: kernel_variants,
    include_directories: root,
    dependencies: model_dependencies,
  ),
  include_directories: root,
  dependencies: model_dependencies,
)

# Apart from the rest, so that the daemon does not load OpenBLAS and its threads.
training_dependencies = [model, dependency('openblas', include_type: 'system')]
training = declare_dependency(
  link_with: static_library(
    'training',
    'training/augment.c',
    'training/backward.c',
    'training/codebook_fit.c',
    'training/kmeans.c',
    'training/likelihood.c',
    'training/optimiser.c',
    'training/patch_samples.c',
    'training/trainer.c',
    'training/tree_fit.c',
    dependencies: training_dependencies,
  ),
  dependencies: training_dependencies,
)
