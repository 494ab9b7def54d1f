package nodeconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	// DownloadSharingPort is the TCP and UDP port on which the nodes of a site share their downloads.
	DownloadSharingPort = 7451
	// RateLimitLabel has a RateLimit. A NodePool puts it on its nodes.
	RateLimitLabel = "yurtadm.io/download-rate-limit"
	// StagingLabel is on the DaemonSets and pods with which upgrade --stage-only downloads a daemon's next version.
	StagingLabel = "apps.yurtadm.io/staging"
	// DownloadSettingsFile has the DownloadSettings as JSON. yurtadm writes it before a node's first download, and
	// yurt-node then keeps it equal to the Node's labels.
	DownloadSettingsFile = StateDir + "/downloads.json"
	// DownloadSettingsVersion is the format of DownloadSettingsFile.
	DownloadSettingsVersion = 1
	// BlobCacheDir has the blobs that a node keeps for its site. Its last part is the version of its layout.
	BlobCacheDir = StateDir + "/blob-cache/v1"
)

// ShareCondition is a condition that yurt-node sets on its Node only while it cannot share downloads with its site.
// Its reasons follow.
const (
	ShareCondition  = "DownloadSharingProblem"
	SharePortFailed = "PortFailed"
	ShareDiskFull   = "DiskFull"
)

// DownloadSettings decide how a node downloads from the image store.
type DownloadSettings struct {
	Version int `json:"version"`
	// Site is empty for a node that shares nothing.
	Site      string    `json:"site,omitempty"`
	RateLimit RateLimit `json:"rateLimit,omitempty"`
}

// NewDownloadSettings returns the settings of a node with these labels.
func NewDownloadSettings(labels map[string]string) DownloadSettings {
	return DownloadSettings{Version: DownloadSettingsVersion, Site: labels[SiteLabel], RateLimit: RateLimit(labels[RateLimitLabel])}
}

// RateLimit is a number of bits per second, written as in Kubernetes' bandwidth annotations, such as "10M". It is a
// valid label value. Empty means no limit.
type RateLimit string

const (
	// minRate still lets several parallel downloads make progress within their stall timeouts.
	minRate = 100e3
	maxRate = 100e9
)

// ParseRateLimit returns the canonical form of a limit, which is empty for "off". Its error follows the name of the
// setting.
func ParseRateLimit(text string) (RateLimit, error) {
	if text == "" || text == "off" {
		return "", nil
	}
	bits, unit := parseRate(text)
	if unit == "" && isValidRate(bits) {
		return formatRate(bits), nil
	}
	const usage = "use bits per second from 100k to 100G, such as 500k or 10M, or off"
	if strings.Trim(text, "0123456789") == "" {
		return "", fmt.Errorf("%.40q lacks the suffix k, M or G: %s", text, usage)
	}
	switch unit {
	case "B", "B/s", "Bps":
		if isValidRate(8 * bits) {
			return "", fmt.Errorf("%.40q is in bytes, but the limit is in bits per second: for that rate, write %s", text, formatRate(8*bits))
		}
	case "b/s", "bps", "bit", "bit/s":
		if isValidRate(bits) {
			return "", fmt.Errorf("%.40q has a unit, but the limit is always in bits per second: write %s", text, formatRate(bits))
		}
	}
	return "", fmt.Errorf("%.40q is not valid: %s", text, usage)
}

// BytesPerSecond returns zero for a limit that is empty or invalid.
func (l RateLimit) BytesPerSecond() int64 {
	if bits, unit := parseRate(string(l)); unit == "" && isValidRate(bits) {
		return int64(bits / 8)
	}
	return 0
}

// parseRate returns a number with its prefix applied, and the text after the prefix. A number without a prefix gives
// zero, because nobody can tell its unit.
func parseRate(text string) (value float64, unit string) {
	match := regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kKMG])(.*)$`).FindStringSubmatch(text)
	if match == nil {
		return 0, ""
	}
	exponent := 3 + 3*strings.Index("KMG", strings.ToUpper(match[2]))
	value, _ = strconv.ParseFloat(fmt.Sprintf("%se%d", match[1], exponent), 64) // An overflow gives infinity, which is not valid.
	return value, match[3]
}

func isValidRate(bits float64) bool { return bits >= minRate && bits <= maxRate }

func formatRate(bits float64) RateLimit {
	switch kilobits := int64(bits / 1e3); {
	case kilobits%1e6 == 0:
		return RateLimit(fmt.Sprintf("%dG", kilobits/1e6))
	case kilobits%1e3 == 0:
		return RateLimit(fmt.Sprintf("%dM", kilobits/1e3))
	default:
		return RateLimit(fmt.Sprintf("%dk", kilobits))
	}
}
