if not have_python
  subdir_done()
endif

stat_subject = executable(
  'subject',
  'subject.c',
  c_args: libev.found() ? '-DHAVE_LIBEV' : [],
  dependencies: libev.found() ? weft_ev_dep : weft_dep,
)
pytest_args = ['-m', 'pytest', '-p', 'pytest_report', '-p', 'no:cacheprovider', '--verbose']
efasim = have_efa and not is_disabler(weft_efasim) ? [weft_efasim, weft_efasim_library] : []
lacking = (openssl.found() ? [] : ['certificate']) + (efasim.length() > 0 ? [] : ['over_efa'])
pytest_args += lacking.length() > 0 ? ['-k', 'not ' + ' and not '.join(lacking)] : []
foreach name : ['showing', 'refusing']
  test(
    'stat-' + name,
    python,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: {
      'PYTHONDONTWRITEBYTECODE': '1',
      'PYTHONPATH': meson.current_source_dir() / '..' / 'support',
      'TEST_BACKENDS': ' '.join(backends),
      'TEST_BUILD': meson.project_build_root(),
      'TEST_LIBEV': libev.found() ? 'libev' : '',
    },
    depends: [weft_command, stat_subject, efasim],
    suite: 'tools',
    timeout: 600,
  )
endforeach
