#!/usr/bin/env bash
# Makes kube's go.mod name a commit or a tag of the library, and tidies it.
# The library is read from this repository, so the commit need not be pushed yet.
set -euo pipefail
cd "$(dirname "$0")"
library=github.com/volkit/volkit
commit=$(git rev-parse --verify "${1:?usage: pin.sh COMMIT}^{commit}")
if ! git merge-base --is-ancestor "$commit" main; then
  echo "$1 is not on main, so a rebase may lose it: merge it first" >&2
  exit 1
fi

repository=$(git rev-parse --path-format=absolute --git-common-dir)
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$repository.insteadOf" GIT_CONFIG_VALUE_0="https://$library"
export GIT_ALLOW_PROTOCOL=file GOPRIVATE=$library GOWORK=off

# A module cache of its own keeps unpublished versions out of the user's, from whose downloads it fills.
GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
GOMODCACHE=$(mktemp -d)
export GOPROXY GOMODCACHE GOFLAGS=-modcacherw
trap 'rm -rf "$GOMODCACHE"' EXIT

go mod edit -require "$library@$commit" # tidy turns the commit into its version
go mod tidy
