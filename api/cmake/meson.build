library_folder = get_option('prefix') / get_option('libdir')
header_folder = get_option('prefix') / get_option('includedir')
headers_from_libraries = run_command(
  ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to', library_folder, header_folder],
  check: true,
).stdout().strip()

foreach name : ['weft-config.cmake', 'weft-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'HEADERS_FROM_LIBRARIES': headers_from_libraries,
      'STATIC_LINK_ARGS': ';'.join(static_link_args),
      'VERSION': meson.project_version(),
    },
    install_dir: get_option('libdir') / 'cmake' / 'weft',
  )
endforeach
