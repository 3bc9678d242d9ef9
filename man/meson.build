lowdown = find_program('lowdown', required: get_option('man'))
if not lowdown.found()
  subdir_done()
endif

reference = '../docs/api.md'
pages = {'weft.1': 'weft.1.md', 'weft.3': reference, 'weft.7': 'weft.7.md'}
if not is_disabler(weft_efasim)
  pages += {'weft-efasim.1': 'weft-efasim.1.md'}
endif

foreach page, source : pages
  custom_target(
    page,
    input: source,
    output: page,
    command: [find_program('page.sh'), lowdown, '@INPUT@', page, meson.project_version()],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[1],
  )
endforeach

# So that `man weft_send` finds the reference.
foreach line : import('fs').read(reference).split('\n')
  if line.startswith('### ') and line.endswith('()')
    install_symlink(line.substring(4, -2) + '.3', pointing_to: 'weft.3', install_dir: get_option('mandir') / 'man3')
  endif
endforeach
