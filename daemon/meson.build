purifyd_main = files('main.c')
daemon_dependencies = [defense, dependency('gnutls'), dependency('libmicrohttpd'), dependency('libsystemd')]
as_bytes = generator(
  find_program('sh'),
  arguments: ['-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
  output: '@PLAINNAME@.bytes',
  capture: true,
)
openapi = configure_file(input: 'web/openapi.json', output: 'openapi.json', configuration: {'VERSION': meson.project_version()})
daemon = declare_dependency(
  link_with: static_library(
    'daemon',
    as_bytes.process('web/index.html', 'web/page.css', 'web/page.js', openapi),
    'assets.c',
    'certificate.c',
    'connections.c',
    'demonstration.c',
    'http.c',
    'inference_reply.c',
    'inference_request.c',
    'job.c',
    'keys.c',
    'lifecycle.c',
    'linger.c',
    'listener.c',
    'log.c',
    'metrics.c',
    'multipart.c',
    'rate_limit.c',
    'reply.c',
    'request.c',
    'routes.c',
    'runtime.c',
    'service.c',
    'settings.c',
    'task.c',
    'upload.c',
    'workers.c',
    dependencies: daemon_dependencies,
  ),
  dependencies: daemon_dependencies,
)
