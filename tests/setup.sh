# Sourced by the test commands: installs what they need, and puts it on the PATH.
source deploy/packages.sh

TOOLS=$PWD/build/tools
export PATH=$TOOLS/python/bin:$TOOLS/debian/usr/bin:$TOOLS/debian/usr/sbin:$PATH:$TOOLS/conda/bin:$TOOLS/node/node_modules/.bin
export PYTHONDONTWRITEBYTECODE=1

# Unpacked rather than installed, because installing these would start their services.
unpack_packages() {
  [ ! -e "$TOOLS/debian" ] && command -v apt-get >/dev/null || return 0
  rm -rf "$TOOLS/debian.new" && mkdir -p "$TOOLS/debian.new"
  (
    cd "$TOOLS/debian.new"
    apt-get download -qq "$@" 2>/dev/null || { as_root apt-get update -qq && apt-get download -qq "$@"; }
    for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
  )
  mv "$TOOLS/debian.new" "$TOOLS/debian"
}

install_python_tools() {
  cmp -s tests/requirements.txt "$TOOLS/python/requirements.txt" && return
  /usr/bin/python3 -m venv "$TOOLS/python"
  "$TOOLS/python/bin/pip" install -q --disable-pip-version-check -r tests/requirements.txt
  # xds-protos brings an old copy of these, into the same folder.
  "$TOOLS/python/bin/pip" install -q --disable-pip-version-check --force-reinstall --no-deps \
    "$(grep ^opentelemetry-proto tests/requirements.txt)"
  cp tests/requirements.txt "$TOOLS/python/"
}

# They check the dashboard, and run the example for Node. Building needs none of them.
install_node_tools() {
  cmp -s tests/package.json "$TOOLS/node/installed.json" && return
  command -v npm >/dev/null || install_packages npm
  mkdir -p "$TOOLS/node" && cp tests/package.json "$TOOLS/node/"
  npm install --silent --no-audit --no-fund --prefix "$TOOLS/node"
  cp tests/package.json "$TOOLS/node/installed.json"
}

# Debian has none of these. Without micromamba, the tests that need one are skipped by name.
install_conda_tools() {
  [ ! -e "$TOOLS/conda/bin/kubectl" ] && command -v micromamba >/dev/null || return 0
  rm -rf "$TOOLS/conda"
  micromamba create -y -q -p "$TOOLS/conda" -c conda-forge traefik grpcurl valkey-server \
    kubernetes-server kubernetes-client etcd docker-compose $(command -v go >/dev/null || echo go-nocgo) >/dev/null
}

install_packages $BUILD_PACKAGES g++ libcmocka-dev liblua5.4-dev protobuf-compiler clang clang-format \
  clang-tidy libclang-rt-dev python3-venv ca-certificates openssl libfaketime libpcre2-8-0 chromium chromium-driver \
  git dpkg-dev file man-db mmdebstrap buildah redis-tools protoc-gen-go jq
unpack_packages nginx caddy prometheus
# Debian's server is this program under another name, in a package that would start it.
[ ! -e "$TOOLS/debian" ] || ln -sf /usr/bin/redis-check-rdb "$TOOLS/debian/usr/bin/redis-server"
install_python_tools
install_node_tools
install_conda_tools

build_release() {
  build_into build/release -DRATION_TESTS=ON -DRATION_WERROR=ON
}

build_fuzzers() {
  CC=clang TARGETS="fuzz fuzz_client" build_into build/fuzz -DRATION_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 \
    -DRATION_SANITIZE=address,undefined,fuzzer-no-link
}

# The last release, whose data and replicas the upgrade tests use. A shallow clone skips them.
build_released() {
  [ ! -e build/released/ration ] && git cat-file -e f96a3b6 2>/dev/null || return 0
  mkdir -p build/released/source
  git archive f96a3b6 | tar -x -C build/released/source
  cmake -S build/released/source -B build/released -DCMAKE_BUILD_TYPE=Debug >/dev/null
  cmake --build build/released -j "$(nproc)" --target ration_program >/dev/null
}
