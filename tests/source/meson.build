# These read the project's own text.
foreach name : ['includes', 'names', 'reference']
  test('source-' + name, find_program(name + '.sh'), suite: 'source', timeout: 120)
endforeach
test('source-links', find_program('links.sh'), args: meson.project_build_root(), suite: 'source', timeout: 120)

options = find_program('options.sh')
foreach command : ['info', 'ping', 'stat', 'bench']
  test('source-options ' + command, options, args: [files('../../man/weft.1.md'), weft_command, command], suite: 'source')
endforeach
test('source-options efasim', options, args: [files('../../man/weft-efasim.1.md'), weft_efasim], suite: 'source')
