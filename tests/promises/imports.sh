#!/usr/bin/env bash
# No library given here can end its host, take a signal, change the environment, print to stdout or
# make a file on any path, because it imports nothing that does.
set -euo pipefail

forbidden=(
	abort exit _exit _Exit quick_exit __assert_fail err errx verr verrx error raise kill pthread_exit
	signal __sysv_signal sigaction sigaltstack alarm setitimer timer_create
	setenv putenv unsetenv clearenv setlocale chdir umask setrlimit setrlimit64
	__malloc_hook __free_hook mallopt fork system popen
	stdout printf __printf_chk vprintf __vprintf_chk puts putchar
	shm_open sem_open shmget creat creat64 mkstemp mkstemp64 mkdir mkfifo tmpfile tmpfile64
)
status=0
for library; do
	imports=$(nm -D --undefined-only "$library" | sed 's/.* //; s/@.*//')
	grep -qx free <<<"$imports"
	if grep -Fx "${forbidden[@]/#/-e}" <<<"$imports"; then
		echo "$library imports the above"
		status=1
	fi
done
exit $status
