# shellcheck shell=bash
# Installs missing Debian packages, without creating, upgrading or restarting a cluster.

# Where conda-forge's builds go. Root's home will not do: the servers' user cannot read it.
if [ "$(id -u)" = 0 ]; then
	export PG_CACHE=${PG_CACHE:-/var/cache/streams_apply}
else
	export PG_CACHE=${PG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streams_apply}
fi

say() { printf '%s\n' "$*" >&2; }

die() {
	say "$*"
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		die "Run this as root, then try again: $*"
	fi
}

is_debian() { command -v dpkg-query >/dev/null && command -v apt-get >/dev/null; }

is_installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

update_package_lists() {
	# One unreachable source need not keep the others' packages away.
	as_root apt-get update -qq >&2 || true
}

# Prints a package as apt is to be asked for it: headers in the version of an installed server, where
# apt still offers that.
wanted_version() {
	local server=${1/-server-dev/} version
	if [ "$server" != "$1" ] && is_installed "$server"; then
		version=$(dpkg-query -W -f '${Version}' "$server")
		[[ $(apt-cache madison "$1") != *" $version |"* ]] || set -- "$1=$version"
	fi
	echo "$1"
}

# Installs those of the named packages that are missing. Elsewhere than on Debian it does nothing.
need_packages() {
	is_debian || return 0
	local package output missing=()
	for package; do
		is_installed "$package" || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0

	say "Installing missing Debian packages, which can take a few minutes: ${missing[*]}"
	update_package_lists
	# By default apt would upgrade the server too, for being built from the same source.
	local install=(apt-get install -y -qq --no-install-recommends -o APT::Get::Upgrade-By-Source-Package=false)
	for package in "${missing[@]}"; do
		install+=("$(wanted_version "$package")")
	done
	if "${install[@]}" --simulate | grep -E '^Inst postgresql-[0-9]+ \[' >&2; then
		die "That would upgrade the server and restart its clusters. When it suits you, run: ${install[*]}"
	fi
	# shellcheck disable=SC2016 # The inner shell expands these.
	output=$(as_root env DEBIAN_FRONTEND=noninteractive sh -ec '
		setting=/etc/postgresql-common/createcluster.d/streams_apply.conf
		trap "rm -f $setting" EXIT
		trap "exit 1" INT TERM
		mkdir -p "${setting%/*}"
		echo "create_main_cluster = false" >"$setting"
		"$@"' sh "${install[@]}" 2>&1) || die "$output"$'\n'"Could not install: ${missing[*]}"
}

# Puts the programs of these packages on PATH without installing them, which would start their services.
unpack_packages() {
	local folder=$PG_CACHE/programs package
	for package; do
		[ ! -d "$folder/usr/share/doc/$package" ] || continue
		update_package_lists
		(umask 022 && mkdir -p "$folder" && cd "$folder" && apt-get download -qq "$package" &&
			dpkg -x "$package"_*.deb . && rm "$package"_*.deb) || die "Could not unpack $package."
	done
	PATH=$PATH:$folder/usr/bin
}

# The newest major version that Debian's packages have put here, or else the one they offer.
debian_major() {
	local major
	major=$(printf '%s\n' /usr/lib/postgresql/*/bin/pg_config | cut -d/ -f5 | sort -n | tail -1)
	if [ "$major" = '*' ]; then
		say "PostgreSQL is not installed: updating Debian's package lists to find it."
		update_package_lists
		major=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
		[ -n "$major" ] || die "apt offers no package named postgresql."
	fi
	echo "$major"
}

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

# Installs what building and testing need, and sets PG_CONFIG to an absolute path.
need_postgresql() {
	local found major packages=(gcc libc6-dev make libipc-run-perl)
	: "${PG_CONFIG:=pg_config}"
	found=$(command -v "$PG_CONFIG" || true)
	if [ -z "$found" ] && { [ "$PG_CONFIG" != pg_config ] || ! is_debian; }; then
		die "$PG_CONFIG not found: set PG_CONFIG to the pg_config of PostgreSQL 15 to 18."
	fi

	if is_debian; then
		case $found in
		'' | /usr/bin/* | /bin/*)
			major=$(debian_major)
			found=/usr/lib/postgresql/$major/bin/pg_config
			;;
		/usr/lib/postgresql/*) major=$(major_of "$found") ;;
		*) major=$(debian_major) ;; # It lends pgTAP and the Perl test modules.
		esac
		packages+=("postgresql-$major" "postgresql-$major-pgtap")
		[[ $found != /usr/lib/postgresql/* ]] || packages+=("postgresql-server-dev-$major" libpq-dev)
		need_packages "${packages[@]}"
	fi
	PG_CONFIG=$(realpath -s "$found")
	export PG_CONFIG
}
