package yurtnode

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/releases"
)

func newSwitch() *cobra.Command {
	return &cobra.Command{
		Use:   "switch",
		Short: "Move this host to the release that was staged, and back if that is not healthy",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switcher := releases.Switcher{Store: releases.New("/", logger(cmd)), Host: releases.Systemd{}, Settle: 10 * time.Second, Patience: 3 * time.Minute}
			return switcher.Run(cmd.Context())
		},
	}
}
