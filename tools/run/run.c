/*
 * `weft run`: sets the variables that put an MPI job on weft. Those of different MPIs do not clash,
 * so it sets all. Only for Open MPI is there a choice, between the components and the provider.
 */
#include <dlfcn.h>
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft.h>

#include "../bench/team.h"
#include "../commands.h"
#include "launcher.h"

#define VARIABLES_MAX 24
#define ENV_LIST "OMPI_MCA_mca_base_env_list"

static const char usage[] =
	"usage: weft run [--provider] [--] COMMAND [ARGUMENT...]\n"
	"       weft run [--provider] --print [[--] LAUNCHER]\n"
	"\n"
	"Runs a command, such as `mpirun -n 4 ./program`, with its MPI on weft.\n"
	"\n"
	"  --print     print the variables for a shell instead\n"
	"  --provider  use the libfabric provider, even where the components for Open MPI fit\n"
	"\n"
	"If the command names no MPI's launcher, the MPI is that of the `mpirun` in PATH.\n";

static struct variable {
	const char *name;
	bool decides; /* With another value, the job would run but not on weft. */
} variables[VARIABLES_MAX];
static int variable_count;

static __attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		die("out of memory");
	va_end(arguments);
	return text;
}

static void set(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		die("out of memory");
	variables[variable_count++].name = name;
}

static void decide(const char *name, const char *value)
{
	set(name, value);
	variables[variable_count - 1].decides = true;
}

static bool lists(const char *list, const char *item, char separator)
{
	for (const char *end; *list; list = end + !!*end) {
		end = strchrnul(list, separator);
		if ((size_t)(end - list) == strlen(item) && !strncmp(list, item, strlen(item)))
			return true;
	}
	return false;
}

static char *with_item(const char *item, char separator, const char *list)
{
	return lists(list, item, separator) ? text_of("%s", list)
					    : text_of("%s%.*s%s", item, !!*list, &separator, list);
}

/* Adds @item to the front of the list in the variable, which is @otherwise if that is not set. */
static void prepend(const char *name, const char *item, char separator, const char *otherwise)
{
	const char *rest = getenv(name);
	char *list = with_item(item, separator, rest && *rest ? rest : otherwise);

	set(name, list);
	free(list);
}

/* The folder beside the library that has @file, or NULL. */
static char *find_plug_in(const char *folder, const char *file)
{
	Dl_info library;
	char *home = dladdr(weft_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;

	if (!home)
		die("cannot find where the library is installed");
	char *path = text_of("%s/%s/%s", dirname(home), folder, file);

	free(home);
	if (!access(path, R_OK))
		return dirname(path);
	free(path);
	return NULL;
}

static void choose_provider(const char *folder)
{
	decide("FI_PROVIDER", "weft");
	if (folder)
		prepend("FI_PROVIDER_PATH", folder, ':', "");
	decide("MPIR_CVAR_CH4_NETMOD", "ofi");
	decide("MPIR_CVAR_NOLOCAL", "1");
	decide("I_MPI_FABRICS", "ofi");
	decide("I_MPI_OFI_PROVIDER", "weft");
}

/* osc/sm stays for MPI_Win_allocate_shared(). */
static void choose_for_open_mpi(const struct mpi *mpi, const char *components)
{
	if (components) {
		const char *path = getenv("OMPI_MCA_mca_base_component_path");

		/* By its long name, since Open MPI 5 would give the short one to PMIx as well. */
		prepend("OMPI_MCA_opal_mca_base_component_path", components, ':',
			path ? path : "SYSTEM_DEFAULT:USER_DEFAULT");
		decide("OMPI_MCA_pml", "weft");
		decide("OMPI_MCA_osc", "weft,sm");
		set("OMPI_MCA_btl", "self");
		return;
	}
	/* In 5.0, only pml/ob1 starts the BTLs that windows need. It then loses to pml/cm. */
	decide("OMPI_MCA_pml", *mpi->open_mpi_version == '5' ? "^ucx" : "cm");
	decide("OMPI_MCA_mtl", "ofi");
	decide("OMPI_MCA_opal_common_ofi_provider_include", "weft");
	decide("OMPI_MCA_osc", "rdma,sm");
	decide("OMPI_MCA_btl", "self,ofi");
}

/* Other launchers pass on the whole environment, and Open MPI's only its own variables. */
static void forward_to_other_hosts(const struct mpi *mpi)
{
	if (*mpi->open_mpi_version != '4') {
		prepend("PMIX_MCA_pmdl_ompi_include_envars", "WEFT_*,FI_*", ',', "OMPI_*");
		return;
	}
	const char *users = getenv(ENV_LIST);
	char *names = text_of("%s", users ? users : "");

	for (char **entry = environ; *entry; entry++) {
		if (strncmp(*entry, "WEFT_", 5) != 0 && strncmp(*entry, "FI_", 3) != 0)
			continue;
		char *name = text_of("%.*s", (int)strcspn(*entry, "="), *entry);
		char *longer = with_item(name, ';', names);

		free(name);
		free(names);
		names = longer;
	}
	/* Open MPI refuses the public list together with a -x option or with the internal list. */
	set(users ? ENV_LIST : ENV_LIST "_internal", names);
	free(names);
}

static void check_mpi(const char *launcher, const struct mpi *mpi, bool has_plug_in)
{
	if (*mpi->mpich_device && !strstr(mpi->mpich_device, "ofi") &&
	    strcmp(mpi->mpich_device, "ch4") != 0)
		die("%s is of an MPICH that was built for %s. weft needs one built for ch4:ofi",
		    launcher, mpi->mpich_device);
	if (!has_plug_in)
		die("%s needs weft's libfabric provider%s%s, and this installation has none",
		    launcher, *mpi->open_mpi_version ? " or components for Open MPI " : "",
		    mpi->open_mpi_version);
}

static void check_arguments(char *const *command, const struct mpi *mpi)
{
	for (int i = 0; i < variable_count; i++) {
		const char *name = variables[i].name;
		const char *given =
			variables[i].decides ? find_override(command, name, getenv(name)) : NULL;

		if (given)
			die("the command sets %s to \"%s\", which can take the job off weft. "
			    "Leave that out",
			    name, given);
	}
	if (*mpi->open_mpi_version == '4' && find_override(command, ENV_LIST, ""))
		die("give mca_base_env_list as the variable " ENV_LIST
		    ", so that weft can add to it");
}

static void set_variables(char *const *command, bool by_provider, bool printing)
{
	const char *named = find_launcher(command);
	const char *launcher = named ? named : "mpirun";
	struct mpi mpi = ask_launcher(launcher);
	char *name = text_of("weft-openmpi-%s", mpi.open_mpi_version);
	char *components = by_provider ? NULL : find_plug_in(name, "mca_pml_weft.so");
	char *provider = find_plug_in("libfabric", "libweft-fi.so");

	if (printing && named && mpi.error)
		die("cannot run %s: %s", launcher, strerror(mpi.error));
	/* So that local ranks may copy from each other where Yama restricts that. */
	if (!getenv("WEFT_PTRACER"))
		set("WEFT_PTRACER", "parent");
	choose_provider(provider);
	choose_for_open_mpi(&mpi, components);
	forward_to_other_hosts(&mpi);
	if (printing || named || !strcmp(basename(*command), "srun")) {
		check_mpi(launcher, &mpi, components || provider);
		if (*command)
			check_arguments(command, &mpi);
	}
	free(name);
	free(components);
	free(provider);
}

static void print_variables(void)
{
	for (int i = 0; i < variable_count; i++) {
		printf("export %s='", variables[i].name);
		for (const char *at = getenv(variables[i].name); at && *at; at++)
			if (*at == '\'')
				fputs("'\\''", stdout);
			else
				putchar(*at);
		puts("'");
	}
}

int command_run(int argc, char **argv)
{
	static const struct option options[] = {{"print", no_argument, NULL, 'p'},
						{"provider", no_argument, NULL, 'f'},
						{"help", no_argument, NULL, 'h'},
						{0}};
	bool printing = false, by_provider = false;

	for (int option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
		if (option == 'h')
			return fputs(usage, stdout) < 0;
		if (option != 'p' && option != 'f')
			return option_error("weft run", option, argv[optind - 1]);
		*(option == 'p' ? &printing : &by_provider) = true;
	}
	char *const *command = argv + optind;

	if (!*command && !printing)
		return usage_error("weft run", "there is no command");
	set_variables(command, by_provider, printing);
	if (printing) {
		print_variables();
		return 0;
	}
	execvp(*command, command);
	die("cannot run %s: %s", *command, strerror(errno));
}
