//go:build linux

// Command lab starts, uses and removes labs from the command line. See docs/lab.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/yurtadm/yurtadm/test/lab"
)

const usage = `Usage: lab [--name LAB] COMMAND

  up [--guest] HOST...  start the lab if necessary, and add hosts
  down                  remove the lab
  off|on HOST...        power off, or boot again from the same disk
  cut|mend HOST...      drop all traffic, or restore it
  reinstall HOST...     boot from a fresh disk
  address HOST IP       give a running host another address
  put HOST FILE PATH    copy a file onto a host
  ssh HOST [CMD...]     log in as root
  run CMD...            run a command on this machine, with the lab's network
  env                   print the key, the known_hosts file and the addresses, for eval

  site up SITE HOST...      create the site behind NAT if necessary, and add hosts
  site forward SITE HOST    let the site reach a host, and print the address
  site link SITE RATE LOSS  set the uplink's bits per second (0: no limit) and packet loss in percent
  site cut|mend SITE        drop the uplink's traffic, or restore it
  site traffic SITE         print the bytes received and sent on the uplink

With --guest, up and site up add virtual machines, and accept:
  --debian 12|13, --arch amd64|arm64, --memory MIB, --cpus N

up --guest and on accept these for one boot of a guest:
  --clock 2020-01-01[T12:00:00Z], --kernel-args 'ARG...'
`

var errUsage = errors.New("bad usage")

func main() {
	name := flag.String("name", "default", "")
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	err := errUsage
	if flag.NArg() > 0 {
		err = run(context.Background(), *name, flag.Arg(0), flag.Args()[1:])
	}
	switch {
	case errors.Is(err, errUsage):
		flag.Usage()
		os.Exit(2)
	case err != nil:
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, name, verb string, args []string) error {
	if takesNoArgs := verb == "down" || verb == "env"; takesNoArgs != (len(args) == 0) {
		return errUsage
	}
	if verb == "down" {
		return lab.Remove(name)
	}
	l, err := lab.Open(name)
	if verb == "up" && errors.Is(err, lab.ErrNotRunning) {
		l, err = lab.Create(ctx, name)
	}
	if err != nil {
		return err
	}
	switch verb {
	case "up":
		return addHosts(ctx, l, args)
	case "on":
		return powerOn(ctx, l, args)
	case "off":
		return forEachHost(l, args, (*lab.Host).PowerOff)
	case "cut":
		return forEachHost(l, args, (*lab.Host).Disconnect)
	case "mend":
		return forEachHost(l, args, (*lab.Host).Reconnect)
	case "reinstall":
		return forEachHost(l, args, func(h *lab.Host) error { return h.Reinstall(ctx) })
	case "address":
		if len(args) != 2 {
			return errUsage
		}
		return forEachHost(l, args[:1], func(h *lab.Host) error { return h.SetAddress(ctx, args[1]) })
	case "put":
		if len(args) != 3 {
			return errUsage
		}
		return forEachHost(l, args[:1], func(h *lab.Host) error { return h.Put(args[1], args[2]) })
	case "site":
		if len(args) < 2 {
			return errUsage
		}
		return runSite(ctx, l, args[0], args[1], args[2:])
	case "ssh":
		return forEachHost(l, args[:1], func(h *lab.Host) error {
			cmd, err := h.Shell(ctx, args[1:]...)
			if err != nil {
				return err
			}
			return execCommand(cmd)
		})
	case "run":
		return execCommand(l.Command(ctx, args[0], args[1:]...))
	case "env":
		printEnv(l)
		return nil
	}
	return errUsage
}

func forEachHost(l *lab.Lab, names []string, action func(*lab.Host) error) error {
	for _, name := range names {
		if l.Host(name) == nil {
			return fmt.Errorf("lab %s has no host %q: `lab --name %[1]s env` lists them", l.Name, name)
		}
	}
	for _, name := range names {
		if err := action(l.Host(name)); err != nil {
			return err
		}
	}
	return nil
}

// execCommand replaces this process with cmd, so cmd gets the terminal and signals, and sets the exit status.
func execCommand(cmd *exec.Cmd) error {
	if cmd.Err != nil {
		return cmd.Err
	}
	return syscall.Exec(cmd.Path, cmd.Args, cmd.Env)
}

func printEnv(l *lab.Lab) {
	export := func(name, value string) {
		fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	export("LAB_KEY", l.Key())
	export("LAB_KNOWN_HOSTS", l.KnownHosts())
	for _, h := range l.Hosts() {
		export("LAB_HOST_"+strings.ToUpper(strings.ReplaceAll(h.Name, "-", "_")), h.Address)
	}
}
