# shellcheck shell=bash
# Shared by the scripts: finds the tools that they need, and installs those that are lacking.
# System packages come from apt-get. Everything else goes in a cache that all clones share.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${KEYWEIR_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/keyweir-dev}
# Debian keeps nginx off a user's PATH, and rustup may not have been added to it yet.
PATH=$PATH:/usr/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# locked NAME COMMAND...: runs the command while no other script holds the lock of that name.
locked() {
  local name=$1
  shift
  mkdir -p "$cache" || return
  (
    if have flock; then flock 9; fi
    "$@"
  ) 9>"$cache/$name.lock"
}

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    have sudo || return
    apt=(sudo "${apt[@]}")
  fi
  say "Installing $*"
  # One unreachable source fails the update, though the others may have what is wanted.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "$@" >&2
}

# provide COMMAND:DEBIAN_PACKAGE...: installs the commands that are lacking, or fails and
# says how to get them.
provide() {
  local tool commands=() packages=()
  for tool; do
    if ! have "${tool%%:*}"; then
      commands+=("${tool%%:*}")
      packages+=("${tool#*:}")
    fi
  done
  if ((${#packages[@]} == 0)); then return; fi
  if ! have apt-get; then
    say "Missing: ${commands[*]}. Install that with your system's package manager."
    return 1
  fi
  if ! locked apt apt_install "${packages[@]}"; then
    say "Missing: ${commands[*]}. As root, run: apt-get install ${packages[*]}"
    return 1
  fi
}

# cached NAME BUILDER: sets `tool` to a folder of the cache, which `BUILDER FOLDER` fills
# once. NAME must change when the contents should, since a finished folder is never touched
# again: another clone may be using it.
cached() {
  tool=$cache/$1
  [[ -e $tool/.complete ]] || locked "$1" fill "$tool" "$2"
}

fill() {
  if [[ -e $1/.complete ]]; then return; fi
  rm -rf -- "$1" && "$2" "$1" >&2 && touch "$1/.complete"
}

# offline COMMAND...: runs it in a network namespace that has only loopback.
offline() {
  unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' offline "$@"
}

provide_offline() { provide ip:iproute2 unshare:util-linux && offline true; }

checksum() { cat -- "$@" | cksum | cut -d ' ' -f 1; }

# Cargo itself reports a toolchain that is too old. Pingora's zlib needs cmake and make.
provide_build_tools() {
  have cargo || die "Rust is not installed. Get it from https://rustup.rs and run this again."
  provide cc:build-essential c++:build-essential make:make cmake:cmake ||
    die "keyweir cannot be built without these tools."
}

# Puts Python, with the packages of requirements.txt, first on PATH.
provide_python() {
  cached "python-$(checksum "$root/scripts/requirements.txt")" make_python || return
  PATH=$tool/bin:$PATH
}

make_python() {
  local usable='import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'
  if ! python3 -c "$usable" 2>/dev/null && have apt-get; then
    locked apt apt_install python3-venv
  fi
  if python3 -c "$usable" 2>/dev/null; then
    python3 -m venv "$1" || return
  elif ! conda_create "$1" python=3.11 pip; then
    say "Missing: Python 3.11 or later, with its venv module."
    return 1
  fi
  say "Installing the Python packages of scripts/requirements.txt"
  "$1/bin/python" -m pip install --quiet --requirement "$root/scripts/requirements.txt"
}

# conda_create FOLDER PACKAGE...: installs from conda-forge with whichever client is there.
conda_create() {
  local folder=$1 client
  shift
  for client in micromamba mamba conda; do
    if have "$client"; then
      say "Installing $* from conda-forge"
      "$client" create --yes --quiet --prefix "$folder" --override-channels -c conda-forge "$@"
      return
    fi
  done
  return 1
}

crate_checkers=(cargo-deny=0.19.0 cargo-machete=0.9.1)

# Puts the checkers of the dependencies' licences and use on PATH.
provide_crate_checkers() {
  if cached "crates-$(checksum - <<<"${crate_checkers[*]}")" make_crate_checkers; then
    PATH=$tool/bin:$PATH
  elif ! have cargo-deny || ! have cargo-machete; then
    say "Missing: cargo-deny and cargo-machete. Install micromamba, or them with cargo install."
    return 1
  fi
}

make_crate_checkers() { conda_create "$1" "${crate_checkers[@]}"; }

# Sets LLAMA_SERVER, unless the caller has. The pinned build is preferred to one on PATH,
# since what a tiny model answers can change with the build.
provide_llama_server() {
  if [[ -n ${LLAMA_SERVER:-} ]]; then return; fi
  if cached "llama-$llama_build" make_llama; then
    export LLAMA_SERVER=$tool/bin/llama-server
  elif have llama-server; then
    export LLAMA_SERVER=llama-server
  else
    say "Missing: llama-server. Install micromamba, or set LLAMA_SERVER to llama.cpp's server."
    return 1
  fi
}

llama_build=9222
make_llama() { conda_create "$1" "llama.cpp=$llama_build=cpu*"; }

# Puts prometheus and promtool on PATH. Debian's packages are only unpacked, as installing them
# would start a server on every interface.
provide_prometheus() {
  if have prometheus && have promtool; then return; fi
  if ! have apt-get || ! cached prometheus make_prometheus; then
    say "Missing: prometheus and promtool. Install them with your system's package manager."
    return 1
  fi
  PATH=$tool/usr/bin:$PATH
}

make_prometheus() (
  mkdir -p "$1" && cd "$1" || exit
  # Installing nothing fetches the package lists.
  apt-cache show prometheus &>/dev/null || locked apt apt_install
  apt-get download -qq prometheus || exit
  # Later releases of Debian have it in a package of its own.
  apt-get download -qq promtool 2>/dev/null || true
  for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package" || exit; done
)

# Puts valkey-server on PATH. Debian's packages are only unpacked, so that no service starts.
provide_valkey() {
  provide openssl:openssl || return
  if have valkey-server; then return; fi
  if ! cached valkey make_valkey; then
    say "Missing: valkey-server. Install it with your system's package manager, or install micromamba."
    return 1
  fi
  PATH=$tool/bin:$PATH
}

# The server is a link to a program in valkey-tools.
make_valkey() {
  unpack "$1" usr/bin/valkey-server valkey-server valkey-tools ||
    { rm -rf -- "$1" && conda_create "$1" valkey-server; }
}

# Puts haproxy on PATH, likewise without its service.
provide_haproxy() {
  if have haproxy; then return; fi
  if ! cached haproxy make_haproxy; then
    say "Missing: haproxy. Install it with your system's package manager."
    return 1
  fi
  PATH=$tool/bin:$PATH
}

make_haproxy() { unpack "$1" usr/sbin/haproxy haproxy; }

# unpack FOLDER PROGRAM PACKAGE...: unpacks Debian's packages with the libraries that are lacking,
# and puts a script in FOLDER/bin that runs the program with those.
unpack() (
  local folder=$1 program=$2 needed package
  shift 2
  have apt-get && mkdir -p "$folder/bin" && cd "$folder" || exit
  apt-cache show "$1" &>/dev/null || locked apt apt_install
  needed=$(apt-get install --simulate --no-install-recommends "$1" 2>/dev/null) || exit
  for package in "$@" $(awk '$1 == "Inst" { print $2 }' <<<"$needed"); do
    apt-get download -qq "$package" || exit
  done
  for package in ./*.deb; do dpkg-deb --extract "$package" . && rm "$package" || exit; done
  local libraries=("$folder"/usr/lib/*-linux-*) script=bin/${program##*/}
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "${libraries[0]}" "$folder/$program" >"$script"
  chmod +x "$script" && "$script" -v
)

# Sets KEYWEIR_TEST_MODEL. Call provide_python first.
provide_test_model() {
  cached "model-$(checksum "$root/scripts/make_test_model.py")" make_model || return
  export KEYWEIR_TEST_MODEL=$tool/smol.gguf
}

make_model() {
  say "Building the test model from SmolLM2 (a 270 MB download)"
  python "$root/scripts/make_test_model.py" "$1/smol.gguf"
}

provide_node() {
  provide node:nodejs npm:npm || return
  if ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
    say "Missing: Node.js 20 or later."
    return 1
  fi
}

# npm_install FOLDER PACKAGE...
npm_install() {
  say "Installing ${*:2}"
  npm install --no-audit --no-fund --loglevel=error --prefix "$@"
}

agent_packages=(
  @anthropic-ai/claude-code@2.1.358
  @google/gemini-cli@0.72.0
  @openai/codex@0.177.3
  opencode-ai@1.19.5
  # The SDKs of applications that leave their history to the server.
  @ai-sdk/openai@4.0.133
  @openai/agents@0.20.0
  ai@7.1.5
  zod@4.6.7
)

# Sets KEYWEIR_TEST_AGENTS to the folder of the coding agents' commands. Those on PATH are the
# user's own, and are never run.
provide_agents() {
  provide_node || return
  cached "agents-$(checksum - <<<"${agent_packages[*]}")" make_agents || return
  export KEYWEIR_TEST_AGENTS=$tool/node_modules/.bin
}

make_agents() { npm_install "$1" "${agent_packages[@]}"; }

web_linters=(@biomejs/biome@2.6.11 typescript@7.1.2)

# Puts the dashboard's type checker and linter first on PATH.
provide_web_linters() {
  provide_node && cached "web-$(checksum - <<<"${web_linters[*]}")" make_web_linters || return
  PATH=$tool/node_modules/.bin:$PATH
}

make_web_linters() { npm_install "$1" "${web_linters[@]}"; }

# Sets KEYWEIR_TEST_BROWSER, unless the caller has.
provide_browser() {
  if [[ -n ${KEYWEIR_TEST_BROWSER:-} ]]; then return; fi
  have chromium-browser || have google-chrome || provide chromium:chromium || return
  KEYWEIR_TEST_BROWSER=$(command -v chromium || command -v chromium-browser || command -v google-chrome)
  export KEYWEIR_TEST_BROWSER
}

# Sets `profdata` to an llvm-profdata of the compiler's own version of LLVM, as no other reads its profiles.
provide_profdata() {
  llvm_version=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
  profdata=$(rustc --print target-libdir)/../bin/llvm-profdata
  if [[ -x $profdata ]]; then return; fi
  if cached "llvm-$llvm_version" make_llvm; then
    profdata=$tool/bin/llvm-profdata
  elif ! have rustup || ! rustup component add llvm-tools; then
    say "Missing: llvm-profdata $llvm_version. Install micromamba, or run: rustup component add llvm-tools"
    return 1
  fi
}

make_llvm() { conda_create "$1" "llvm-tools=$llvm_version"; }

peer_packages=(nemo-switchyard==0.3.0 smg==1.13.0 'litellm[proxy]==1.108.22' @portkey-ai/gateway@1.15.2)

# Sets KEYWEIR_BENCH_PEERS to the folder of the gateways that the benchmark compares with.
provide_peers() {
  provide_python && provide_node || return
  cached "peers-$(checksum - <<<"${peer_packages[*]}")" make_peers || return
  export KEYWEIR_BENCH_PEERS=$tool
}

make_peers() {
  local package
  for package in "${peer_packages[@]:0:3}"; do
    say "Installing $package"
    python -m venv "$1/${package%%[[=]*}" || return
    "$1/${package%%[[=]*}/bin/python" -m pip install --quiet "$package" || return
  done
  # With a later version of this dependency, Portkey fails on every stream.
  mkdir "$1/portkey" || return
  echo '{"overrides": {"@hono/node-server": "1.13.8"}}' >"$1/portkey/package.json"
  npm_install "$1/portkey" --legacy-peer-deps "${peer_packages[3]}"
}
