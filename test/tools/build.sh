# shellcheck shell=bash
# Builds the extension outside the source tree, and stages it in a private copy of PostgreSQL.
# The caller stands in the project's top folder and has read packages.sh.

# Prints, one a line, the make variables with which the installation of pg_config $1 builds here.
# A binary distribution such as conda-forge's records a compiler, flags and headers that this
# machine may lack. EXTRA_CFLAGS is added to the flags. Paths start from a folder of .build/.
make_variables() {
	local pg_config=$1 cc flags
	cc=$("$pg_config" --cc)
	flags=$("$pg_config" --cflags)
	if ! command -v "${cc%% *}" >/dev/null; then
		cc=gcc
		flags="${flags/-Wmissing-variable-declarations/} -idirafter ../../test/tools/include"
	fi
	printf '%s\n' "PG_CONFIG=$pg_config" "CC=$cc" "CFLAGS=$flags ${EXTRA_CFLAGS:-}" with_llvm=no
}

# Builds for pg_config $1, then makes the further targets $2... Each installation and set of flags
# has a folder of its own under .build/, with links to the sources.
build() (
	local variables folder
	mapfile -t variables < <(make_variables "$1")
	folder=.build/pg$(major_of "$1")-$({ "$1" && echo "${variables[*]}"; } | cksum | cut -d' ' -f1)
	shift
	mkdir -p "$folder"
	exec 9>"$folder/lock"
	flock 9
	find "$folder" -type l -delete
	cp -rsn "$PWD"/{Makefile,*.control,src,sql} "$folder"
	# What a plain "make" has left in the source tree is for some other installation.
	find "$folder" -type l \( -name '*.o' -o -name '*.bc' \) -delete
	rm -f "$folder"/sql/*.sql "$folder"/*.so
	env -u MAKEFLAGS -u MAKELEVEL make -s -j"${JOBS:-2}" -C "$folder" "${variables[@]}" all "$@" >&2
)

# Mirrors the installation of pg_config $1 under the folder $2, less any streams_apply it has, so
# that "make install DESTDIR=$2" installs into the mirror. Programs are copied, since they look
# for the other folders from their real path; the rest is linked.
mirror_installation() {
	local pg_config=$1 root=$2 bin share folder
	bin=$("$pg_config" --bindir)
	share=$("$pg_config" --sharedir)
	for folder in "$("$pg_config" --pkglibdir)" "$share"; do
		mkdir -p "$root$folder"
		find "$folder/" -mindepth 1 -maxdepth 1 ! -name 'streams_apply*' ! -name extension \
			! -name bitcode -exec ln -s -t "$root$folder" {} +
	done
	mkdir -p "$root$share/extension" "$root$bin"
	find "$share/extension/" -mindepth 1 ! -name 'streams_apply*' \
		-exec ln -s -t "$root$share/extension" {} +
	cp -L "$bin"/{postgres,initdb,psql,pgbench,createdb,dropdb,vacuumdb,pg_*} "$root$bin"
	[ "$("$root$bin/pg_config" --sharedir)" = "$root$share" ] || relocate "${bin%/*}" "$root" "$bin"

	# pgTAP is plain SQL, so any version's will do.
	if [ ! -e "$share/extension/pgtap.control" ]; then
		find /usr/share/postgresql -name 'pgtap*' -path '*/extension/*' \
			-exec ln -sf -t "$root$share/extension" {} + 2>/dev/null || true
	fi
}

# conda's programs hold their folders as strings, padded with NULs, and do not look from their own
# path. Puts the root $2 before each that starts with the prefix $1, in the programs of folder $3.
relocate() {
	PREFIX=$1 ROOT=$2 perl -0777 -pi -e '
		my $room = length $ENV{ROOT};
		s{(?<=\0)(\Q$ENV{PREFIX}\E/(?:bin|lib|share)[\w/]*)\0{$room}(?=\0)}{$ENV{ROOT}$1}g' \
		"$2$3"/{postgres,initdb,pg_config,pg_ctl}
	[ "$("$2$3/pg_config" --sharedir)" != "$("$3/pg_config" --sharedir)" ] ||
		die "Cannot make a private copy of the PostgreSQL in $1."
}

# Mirrors the installation of pg_config $1 under the folder $2, with the extension in it.
stage() {
	mirror_installation "$1" "$2"
	build "$1" install DESTDIR="$2"
}

# Writes the project, less what a build leaves in it, as a tar archive of the folder $1.
archive_sources() {
	tar -c --owner=0 --group=0 --sort=name --mode=u+w,go=u,go-w --ignore-failed-read \
		--warning=no-failed-read --transform="s,^,$1/," \
		--exclude='*.o' --exclude='*.bc' --exclude='sql/streams_apply--*.sql' \
		.ci .clang-format .gitignore .perlcriticrc CHANGELOG.md Makefile README.md streams_apply.control \
		docs expected sql src test
}
