package provision

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// curlFromPeer is for a host that has no program of yurtadm yet, and fails if it has no curl either. curl cannot verify
// a node's certificate, which names no address. It need not: it sends no secret, and the digest proves the content.
func curlFromPeer(url, certAndKey string, file host.File) host.Command {
	const script = `mkdir -p "${3%/*}"
temp="${3%/*}/.from-peer"
trap 'rm -f "$temp"' EXIT
curl -q -sSf --insecure --noproxy '*' --connect-timeout 2 --max-time 30 --cert "$2" "$1" | head -c "$4" >"$temp"
[ "$(sha256sum <"$temp")" = "$5  -" ] || exit 1
chmod "$6" "$temp" && sync "$temp" && mv "$temp" "$3" && sync "${3%/*}"`
	return host.Script(script, url, certAndKey, file.Path, fmt.Sprint(file.Size), file.SHA256, fmt.Sprintf("%o", file.Mode))
}
