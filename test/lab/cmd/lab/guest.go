//go:build linux

package main

import (
	"context"
	"flag"
	"io"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/test/lab"
)

// network is a lab or one of its sites.
type network interface {
	AddHosts(ctx context.Context, names ...string) error
	AddGuests(ctx context.Context, guest lab.Guest, names ...string) error
}

func addHosts(ctx context.Context, to network, args []string) error {
	var guest lab.Guest
	flags := bootFlags(&guest.FirstBoot)
	isGuest := flags.Bool("guest", false, "")
	flags.IntVar(&guest.Debian, "debian", 0, "")
	flags.StringVar(&guest.Arch, "arch", "", "")
	flags.IntVar(&guest.MemoryMiB, "memory", 0, "")
	flags.IntVar(&guest.CPUs, "cpus", 0, "")
	switch err := flags.Parse(args); {
	case err != nil:
		return err
	case *isGuest && flags.NArg() > 0:
		return to.AddGuests(ctx, guest, flags.Args()...)
	case flags.NFlag() > 0:
		return errUsage
	}
	return to.AddHosts(ctx, flags.Args()...)
}

func powerOn(ctx context.Context, l *lab.Lab, args []string) error {
	var options lab.BootOptions
	flags := bootFlags(&options)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() == 0 {
		return errUsage
	}
	return forEachHost(l, flags.Args(), func(h *lab.Host) error { return h.Boot(ctx, options) })
}

func bootFlags(options *lab.BootOptions) *flag.FlagSet {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&options.KernelArgs, "kernel-args", "", "")
	flags.Func("clock", "", func(text string) (err error) {
		layout := time.DateOnly
		if strings.Contains(text, "T") {
			layout = time.RFC3339
		}
		options.Clock, err = time.Parse(layout, text)
		return err
	})
	return flags
}
