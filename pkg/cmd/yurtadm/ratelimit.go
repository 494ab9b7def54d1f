package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// rateLimitFlag is --download-rate-limit. It can be set to the empty value, with "off".
type rateLimitFlag struct {
	value nodeconfig.RateLimit
	isSet bool
}

func (f *rateLimitFlag) bind(cmd *cobra.Command) {
	cmd.Flags().Var(f, "download-rate-limit", "limit the pool's downloads from the image store to this `rate` in bits per second, such as 500k or 10M, or off")
}

func (f *rateLimitFlag) String() string { return string(f.value) }

// Type implements pflag.Value.
func (*rateLimitFlag) Type() string { return "string" }

// Set implements pflag.Value. It rejects an empty text, which is usually an unset shell variable.
func (f *rateLimitFlag) Set(text string) (err error) {
	if err := (nonEmptyFlag{new(string)}).Set(text); err != nil {
		return err
	}
	f.value, err = nodeconfig.ParseRateLimit(text)
	f.isSet = true
	return err
}
