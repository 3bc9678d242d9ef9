if not have_efa
  subdir_done()
endif

# To keep the run short, each profile takes one back end. .ci/efa adds those that need a newer
# rdma-core than Debian's to differ from these.
foreach profile, backend : {'efa-send': 'epoll', 'efa-read': 'io_uring', 'efa-full-to-send': 'io_uring'}
  foreach entry : conformance
    test(
      ' '.join([entry[0], profile, backend]),
      weft_efasim,
      args: ['--', entry[1]],
      env: {'TEST_PROFILE': profile, 'WEFT_BACKEND': backend},
      suite: ['efa', profile] + (profile == 'efa-read' ? entry[2].get('tags', []) : []),
      is_parallel: entry[2].get('parallel', true),
      timeout: 600,
    )
  endforeach
endforeach
