purify_sources = files(
  'classify.c',
  'fit.c',
  'hub.c',
  'image_folder.c',
  'inspect.c',
  'learning.c',
  'main.c',
  'options.c',
  'progress.c',
  'pull.c',
  'train.c',
)
purify_dependencies = [defense, training, dependency('libcurl', version: '>=7.84')]
