defense_dependencies = [model, dependency('inih')]
defense = declare_dependency(
  link_with: static_library(
    'defense',
    'attack/adaptive.c',
    'attack/attack.c',
    'attack/cw.c',
    'attack/ddn.c',
    'attack/iterate.c',
    'attack/sign_steps.c',
    'attack/square.c',
    'attack/target.c',
    'baselines/activation_map.c',
    'baselines/deflection.c',
    'baselines/squeezing.c',
    'baselines/wavelet.c',
    'config/config.c',
    'config/defense_config.c',
    'config/ini_file.c',
    'patch_replacement.c',
    'pipeline.c',
    'pixel_defend.c',
    'purification.c',
    'report.c',
    'verdict.c',
    'vote.c',
    'workspace.c',
    dependencies: defense_dependencies,
  ),
  dependencies: defense_dependencies,
)

guided_training = declare_dependency(
  link_with: static_library(
    'guided_training',
    'training/example.c',
    'training/guided.c',
    'training/likeness.c',
    dependencies: [defense, training],
  ),
  dependencies: [defense, training],
)
