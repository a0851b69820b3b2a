purifiers = [
  'image.codebook.safetensors',
  'stem.codebook.safetensors',
  'likelihood.pixelcnn.safetensors',
  'guided.pixelcnn.safetensors',
  'clean.calibration.safetensors',
]
foreach folder, names : {
  'cifar10': purifiers,
  'cifar10/classifier': ['config.json', 'model.safetensors'],
  'cifar10/robust-classifier': ['config.json', 'model.safetensors'],
  'imagenet': purifiers + ['colour.codebook.safetensors', 'fine-stem.codebook.safetensors', 'labels.txt', 'synsets.txt'],
}
  foreach name : names
    install_data('../model/weights' / folder / name, install_dir: datadir / 'weights' / folder)
  endforeach
endforeach
install_data('../conf/cifar10.conf', '../conf/demo.conf', '../conf/purifyd.conf', install_dir: datadir / 'conf')
meson.add_install_script('install-config', files('../conf/purifyd.conf'), config_path)

shared = prefix / get_option('datadir')
foreach program : ['purify', 'purifyd']
  install_data('completions/purify.bash', rename: program, install_dir: shared / 'bash-completion/completions')
  install_data('completions/purify.fish', rename: program + '.fish', install_dir: shared / 'fish/vendor_completions.d')
endforeach
install_data('completions/_purify', install_dir: shared / 'zsh' / (prefix == '/usr' ? 'vendor-completions' : 'site-functions'))
install_man('man/purify.1', 'man/purifyd.8')
install_data(
  'haproxy.cfg',
  'monitoring/alerts.yml',
  'monitoring/dashboard.json',
  'monitoring/prometheus.yml',
  install_dir: datadir / 'examples',
)

unit_folder = get_option('unit_folder') == '' ? prefix / 'lib/systemd/system' : get_option('unit_folder')
install_data('purifyd.socket', install_dir: unit_folder)
configure_file(
  input: 'purifyd.service.in',
  output: 'purifyd.service',
  configuration: {'BINDIR': bindir, 'CONFIG': config_path},
  install_dir: unit_folder,
)
