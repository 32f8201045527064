# Sourced by deploy/run, deploy/build and tests/run.

BUILD_PACKAGES="gcc libc6-dev make cmake pkg-config protobuf-c-compiler libprotobuf-c-dev
  libmicrohttpd-dev liblmdb-dev libnghttp2-dev libuv1-dev libgnutls28-dev nettle-dev libyaml-dev
  libjansson-dev libsodium-dev libxxhash-dev libunistring-dev zlib1g-dev libhiredis-dev
  libsystemd-dev libcsv-dev tzdata curl"
# Any flavour of libcurl will do, and they exclude one another.
pkg-config --exists libcurl 2>/dev/null || BUILD_PACKAGES="$BUILD_PACKAGES libcurl4-gnutls-dev"

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs the Debian packages that are missing. On another system it names them, and goes on.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so install your system's equivalents of these yourself:" "$@" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# build_into FOLDER [CMAKE OPTIONS]. TARGETS may name what to build. It is quiet unless it fails.
build_into() {
  local folder=$1
  shift
  mkdir -p "$folder"
  { cmake -S . -B "$folder" "$@" && cmake --build "$folder" -j "$(nproc)" ${TARGETS:+--target $TARGETS}; } \
    >"$folder/build.log" 2>&1 || { cat "$folder/build.log" >&2; return 1; }
}
