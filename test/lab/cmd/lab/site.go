//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/yurtadm/yurtadm/test/lab"
)

func runSite(ctx context.Context, l *lab.Lab, verb, name string, args []string) (err error) {
	site := l.Site(name)
	if site == nil && verb == "up" {
		if site, err = l.AddSite(ctx, lab.SiteOptions{Name: name}); err != nil {
			return err
		}
	}
	switch {
	case site == nil:
		return fmt.Errorf("lab %s has no site %q: `lab --name %[1]s site up %[2]s` creates it", l.Name, name)
	case verb == "up":
		return addHosts(ctx, site, args)
	case verb == "cut" && len(args) == 0:
		return site.Disconnect()
	case verb == "mend" && len(args) == 0:
		return site.Reconnect()
	case verb == "forward" && len(args) == 1:
		return forEachHost(l, args, func(h *lab.Host) error {
			address, err := site.Forward(h)
			if err == nil {
				fmt.Println(address)
			}
			return err
		})
	case verb == "link" && len(args) == 2:
		bitsPerSecond, rateErr := strconv.ParseInt(args[0], 10, 64)
		lossPercent, lossErr := strconv.ParseFloat(args[1], 64)
		if errors.Join(rateErr, lossErr) != nil {
			return errUsage
		}
		return site.SetLink(bitsPerSecond, lossPercent)
	case verb == "traffic" && len(args) == 0:
		in, out, err := site.Traffic()
		if err == nil {
			fmt.Printf("in %d\nout %d\n", in, out)
		}
		return err
	}
	return errUsage
}
