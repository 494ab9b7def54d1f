package yurtadm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/homedir"
	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

func bindSSH(flags *pflag.FlagSet, login *clusterfile.SSH) {
	flags.Var(filled{&login.User}, "ssh-user", "log in as this `user`, who is root or may run sudo (default root)")
	flags.IntVar(&login.Port, "ssh-port", 0, "the SSH `port` (default 22)")
	flags.Var(path{&login.Key}, "ssh-key", "the private key's `file` (default: the agent and ssh's own keys)")
	flags.Var(path{&login.KnownHosts}, "known-hosts", "the `file` with the hosts' keys (default ~/.ssh/known_hosts)")
	flags.Var(sshConfig{path{&login.Config}}, "ssh-config", "read this `file` instead of ~/.ssh/config, or none")
	flags.Var(secretFile{&login.Password}, "ssh-password-file", "read the password for SSH and sudo from this `file`")
}

// secretFile is a flag that names a file, and sets what that holds.
type secretFile struct{ to *clusterfile.Secret }

func (s secretFile) Set(name string) error {
	var file string
	if err := (path{&file}).Set(name); err != nil {
		return err
	}
	text, err := readSecret(file)
	*s.to = clusterfile.Secret(text)
	return err
}

func (secretFile) String() string { return "" }

func (secretFile) Type() string { return "file" }

// aliases lets flags be given by the names that kubeadm and OpenYurt have for them.
func aliases(ours map[string]string) func(*pflag.FlagSet, string) pflag.NormalizedName {
	return func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(ours[name], name))
	}
}

var errEmpty = errors.New("it is empty")

// filled is a flag that refuses an empty value, which is usually a script's unset variable and must
// never widen what a command does.
type filled struct{ to *string }

func (f filled) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errEmpty
	}
	*f.to = text
	return nil
}

func (f filled) String() string { return *f.to }

func (filled) Type() string { return "string" }

// path is a flag for a file, which it makes absolute since it may be saved for later commands.
type path struct{ to *string }

func (p path) Set(text string) (err error) {
	if text == "" {
		return errEmpty
	}
	// A shell leaves the tilde in --flag=~/file.
	if text, err = homedir.Expand(text); err != nil {
		return err
	}
	*p.to, err = filepath.Abs(text)
	return err
}

func (p path) String() string { return *p.to }

func (path) Type() string { return "file" }

// paths is path for a flag that may be repeated.
type paths struct{ to *[]string }

func (p paths) Set(text string) error {
	*p.to = append(*p.to, "")
	return path{&(*p.to)[len(*p.to)-1]}.Set(text)
}

func (p paths) String() string { return strings.Join(*p.to, ",") }
func (paths) Type() string     { return "file" }

type sshConfig struct{ path }

func (c sshConfig) Set(text string) error {
	if *c.to = text; text == clusterfile.NoConfig {
		return nil
	}
	return c.path.Set(text)
}

// imageRef is a flag for a cluster image: a file if there is one by that name, else a reference.
type imageRef struct{ filled }

func (r imageRef) Set(text string) error {
	var file string
	if (path{&file}).Set(text) == nil {
		if _, err := os.Stat(file); err == nil {
			text = file
		}
	}
	return r.filled.Set(text)
}

// required refuses a missing flag with a hint, which cobra's own check lacks.
func required(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); !flag.Changed {
			_, usage := pflag.UnquoteUsage(flag)
			return fmt.Errorf("--%s is needed: %s\nsee %s --help", name, usage, cmd.CommandPath())
		}
	}
	return nil
}

func bindDrain(cmd *cobra.Command, limit *time.Duration) {
	cmd.Flags().DurationVar(limit, "drain-timeout", 5*time.Minute, "how long a node's pods may take to leave; 0 removes it without a drain")
}

func bindIgnore(flags *pflag.FlagSet, checks *[]string) {
	flags.StringSliceVar(checks, "ignore-preflight-errors", nil, "only warn of these `checks`, such as Port-10250,Disk, or all")
}

// readSecret returns a file's text as typed, but for what an editor adds at either end.
func readSecret(file string) (string, error) {
	data, err := textfile.Read(file)
	if err != nil {
		return "", err
	}
	return trimSecret(file, data)
}

// readStoredPassphrase is readSecret without its checks: a backup may have been encrypted with any bytes.
func readStoredPassphrase(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err == nil {
		data, err = textfile.Convert(data)
	}
	if err != nil {
		return "", err
	}
	return trimSecret(file, data)
}

func trimSecret(file string, data []byte) (string, error) {
	text := strings.TrimSuffix(strings.TrimSuffix(string(data), "\n"), "\r")
	if text == "" {
		return "", fmt.Errorf("%s is empty", file)
	}
	return text, nil
}

// explainFlag adds the likely fix to an error in the flags.
func explainFlag(cmd *cobra.Command, err error) error {
	if invalid, is := errors.AsType[*pflag.InvalidValueError](err); is {
		if expected := expectedValue(invalid.GetFlag().Value); expected != "" {
			return fmt.Errorf("--%s takes %s, not %q", invalid.GetFlag().Name, expected, invalid.GetValue())
		}
	}
	if unknown, is := errors.AsType[*pflag.NotExistError](err); is && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if name := spelling.Nearest(unknown.GetSpecifiedName(), names); name != "" {
			return fmt.Errorf("%w\ndid you mean --%s?", err, name)
		}
	}
	return fmt.Errorf("%w\nsee %s --help", err, cmd.CommandPath())
}

// expectedValue describes the flags whose own errors are those of Go's parsers. It is empty for others.
func expectedValue(value pflag.Value) string {
	if text, is := value.(interface{ Get() any }); is {
		switch text.Get().(type) {
		case *netip.Prefix:
			return "an address range in CIDR notation, such as 10.32.0.0/16"
		case *netip.Addr:
			return "an IP address, such as 10.1.0.5"
		}
	}
	switch value.Type() {
	case "bool":
		return "true or false"
	case "duration":
		return "a duration with a unit, such as 30s, 5m or 48h"
	case "int", "int32", "int64":
		return "a whole number"
	case "stringSlice":
		return "a list with commas and no quotes"
	}
	return ""
}
