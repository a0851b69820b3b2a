project(
  'purifyd',
  'c',
  version: '0.5.0',
  license: 'Apache-2.0',
  meson_version: '>=1.13',
  # The fallback to `none` only lets an older compiler reach the error message below.
  default_options: ['c_std=c23,none', 'buildtype=release', 'warning_level=2', 'b_pie=true'],
)

cc = meson.get_compiler('c')
# Clang is for the fuzzers.
minimum_versions = {'gcc': '16', 'clang': '22'}
if cc.get_id() not in minimum_versions or cc.version().version_compare('<' + minimum_versions[cc.get_id()])
  error(
    'purifyd is written in C23 and requires GCC @0@ or later, but the compiler is @1@ @2@.'.format(
      minimum_versions['gcc'], cc.get_id(), cc.version(),
    ),
    'Set CC to such a compiler, or unset CC and run `deploy/configure build`, which installs one.',
  )
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  # The resize must round as Pillow does, so only the vector kernels may fuse multiplies and adds.
  '-ffp-contract=off',
  # Neither changes a result. They let loops with square roots and comparisons vectorise.
  '-fno-math-errno',
  '-fno-trapping-math',
  '-fstack-protector-strong',
  '-Wshadow',
  '-Wmissing-prototypes',
  '-Wvla',
  '-Wno-missing-field-initializers',
  language: 'c',
)
# RUNPATH, not RPATH, whatever the linker's default: it applies only to direct dependencies.
add_project_link_arguments('-Wl,--enable-new-dtags', language: 'c')

prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
datadir = prefix / get_option('datadir') / 'purifyd'
config_path = prefix / get_option('sysconfdir') / 'purifyd' / 'purifyd.conf'

# Installed files are found from the programs' own folder, so an installed tree can be moved.
from_bindir = ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to', bindir]
build_config = configuration_data()
build_config.set_quoted('PURIFYD_VERSION', meson.project_version())
foreach name, path : {'INSTALLED_CONFIG': config_path, 'INSTALLED_WEIGHTS': datadir / 'weights'}
  relative = run_command(from_bindir, path, check: true).stdout().strip()
  build_config.set_quoted(name, path.startswith(prefix) ? relative : path)
endforeach

# In the build folder, the same files are found through links.
foreach link, target : {'default.conf': 'conf/purifyd.conf', 'shipped-weights': 'model/weights'}
  run_command(
    'ln', '-sfn', meson.current_source_dir() / target, meson.current_build_dir() / link,
    check: true,
  )
endforeach

if get_option('fuzzers')
  add_project_arguments(
    '-fsanitize=fuzzer-no-link', '-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION',
    language: 'c',
  )
endif

root = include_directories('.')
subdir('model')
configure_file(output: 'build_config.h', configuration: build_config)
subdir('defense')
subdir('daemon')
subdir('tools')

installed = {'install': true, 'install_rpath': private_rpath}
executable('purifyd', purifyd_main, dependencies: daemon, kwargs: installed)
executable('purify', purify_sources, dependencies: purify_dependencies, kwargs: installed)

subdir('deploy')
if get_option('tests') or get_option('fuzzers')
  subdir('tests')
endif
