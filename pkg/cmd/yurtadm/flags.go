package yurtadm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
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
	flags.Var(nonEmptyFlag{&login.User}, "ssh-user", "the SSH `user`, which must be root or be allowed to run sudo (default root)")
	flags.IntVar(&login.Port, "ssh-port", 0, "the SSH `port` (default 22)")
	flags.Var(pathFlag{&login.Key}, "ssh-key", "the SSH private key `file` (default: ssh-agent and ssh's default keys)")
	flags.Var(pathFlag{&login.KnownHosts}, "known-hosts", "the `file` with the SSH host keys (default ~/.ssh/known_hosts)")
	flags.Var(sshConfigFlag{pathFlag{&login.Config}}, "ssh-config", "read this `file` instead of ~/.ssh/config, or \"none\" to read no file")
	flags.Var(secretFileFlag{&login.Password}, "ssh-password-file", "read the password for SSH and sudo from this `file`")
}

// secretFileFlag takes a file name, and stores the file's content.
type secretFileFlag struct{ dest *clusterfile.Secret }

func (s secretFileFlag) Set(name string) error {
	var file string
	if err := (pathFlag{&file}).Set(name); err != nil {
		return err
	}
	text, err := readSecret(file)
	*s.dest = clusterfile.Secret(text)
	return err
}

func (secretFileFlag) String() string { return "" }

func (secretFileFlag) Type() string { return "file" }

// normalizeAliases accepts the names that kubeadm and OpenYurt use for our flags.
func normalizeAliases(aliases map[string]string) func(*pflag.FlagSet, string) pflag.NormalizedName {
	return func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(aliases[name], name))
	}
}

var errEmpty = errors.New("the value is empty")

// nonEmptyFlag rejects an empty value. That is usually an unset variable in a script, and must never make a
// command act on more than was intended.
type nonEmptyFlag struct{ dest *string }

func (f nonEmptyFlag) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errEmpty
	}
	*f.dest = text
	return nil
}

func (f nonEmptyFlag) String() string { return *f.dest }

func (nonEmptyFlag) Type() string { return "string" }

// pathFlag takes a file name. It makes the path absolute, because it may be saved for later commands.
type pathFlag struct{ dest *string }

func (p pathFlag) Set(text string) (err error) {
	if text == "" {
		return errEmpty
	}
	// A shell does not expand the tilde in --flag=~/file.
	if text, err = homedir.Expand(text); err != nil {
		return err
	}
	*p.dest, err = filepath.Abs(text)
	return err
}

func (p pathFlag) String() string { return *p.dest }

func (pathFlag) Type() string { return "file" }

// pathListFlag is a pathFlag that may be repeated.
type pathListFlag struct{ dest *[]string }

func (p pathListFlag) Set(text string) error {
	*p.dest = append(*p.dest, "")
	return pathFlag{&(*p.dest)[len(*p.dest)-1]}.Set(text)
}

func (p pathListFlag) String() string { return strings.Join(*p.dest, ",") }
func (pathListFlag) Type() string     { return "file" }

type sshConfigFlag struct{ pathFlag }

func (c sshConfigFlag) Set(text string) error {
	if *c.dest = text; text == clusterfile.NoSSHConfig {
		return nil
	}
	return c.pathFlag.Set(text)
}

// imageFlag takes a cluster image: a file if one with that name exists, otherwise an image reference.
type imageFlag struct{ nonEmptyFlag }

func (r imageFlag) Set(text string) error {
	var file string
	if (pathFlag{&file}).Set(text) == nil {
		if _, err := os.Stat(file); err == nil {
			text = file
		}
	}
	return r.nonEmptyFlag.Set(text)
}

// poolListFlag collects the names of pools, from a comma-separated list or a repeated flag.
type poolListFlag struct{ dest *[]string }

func (f poolListFlag) Set(text string) error {
	for pool := range strings.SplitSeq(text, ",") {
		if pool = strings.TrimSpace(pool); pool == "" {
			return errors.New("a name is empty, which does not select all pools")
		}
		if !slices.Contains(*f.dest, pool) {
			*f.dest = append(*f.dest, pool)
		}
	}
	return nil
}

func (f poolListFlag) String() string { return strings.Join(*f.dest, ",") }

func (poolListFlag) Type() string { return "strings" }

// requireFlags fails if a flag is missing. Unlike cobra's check, it includes the flag's description.
func requireFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); !flag.Changed {
			_, usage := pflag.UnquoteUsage(flag)
			return fmt.Errorf("--%s is required: %s\nsee %s --help", name, usage, cmd.CommandPath())
		}
	}
	return nil
}

func bindDrainTimeout(cmd *cobra.Command, limit *time.Duration) {
	cmd.Flags().DurationVar(limit, "drain-timeout", 5*time.Minute, "how long to wait for a node to drain; 0 removes the node without draining it")
}

func bindIgnorePreflight(flags *pflag.FlagSet, checks *[]string) {
	flags.StringSliceVar(checks, "ignore-preflight-errors", nil, "preflight `checks` whose errors are shown as warnings, such as Port-10250,Disk, or all")
}

// readSecret returns a file's text, without the byte order mark and final newline that an editor may add.
func readSecret(file string) (string, error) {
	data, err := textfile.Read(file)
	if err != nil {
		return "", err
	}
	return trimSecret(file, data)
}

// readStoredPassphrase reads the passphrase of an existing backup. It omits the checks of readSecret: a backup may have
// been encrypted with any bytes.
func readStoredPassphrase(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err == nil {
		data, err = textfile.ToUTF8WithoutBOM(data)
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

// explainFlagError adds the likely fix to a flag parsing error.
func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if expected := expectedValue(invalid.GetFlag().Value); expected != "" {
			return fmt.Errorf("--%s must be %s, not %q", invalid.GetFlag().Name, expected, invalid.GetValue())
		}
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if name := spelling.Nearest(unknown.GetSpecifiedName(), names); name != "" {
			return fmt.Errorf("%w\ndid you mean --%s?", err, name)
		}
	}
	return fmt.Errorf("%w\nsee %s --help", err, cmd.CommandPath())
}

// expectedValue describes a valid value, for flags whose errors would come from Go's parsers. It returns ""
// for other flags.
func expectedValue(value pflag.Value) string {
	if text, ok := value.(interface{ Get() any }); ok {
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
		return "an integer"
	case "stringSlice":
		return "a comma-separated list without quotes"
	}
	return ""
}
