package yurtadm

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageBuildCommand(sources *source.Options) *cobra.Command {
	var opts builder.Options
	var output, tag string
	var check, locked bool
	cmd := &cobra.Command{
		Use:   "build DIR",
		Short: "Build a cluster image from a Kubefile",
		Long:  "Build a cluster image from the Kubefile in DIR. It is written to the archive --output, or by default to the local store.",
		Example: `  yurtadm image build site -o site-v2.tar
  yurtadm image build site -t site:v2 --arch amd64,arm64
  yurtadm image build --check site`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			fillBuildOptions(cmd, &opts, args[0], *sources)
			if check {
				return printKubefile(cmd.OutOrStdout(), opts)
			}
			if locked {
				opts.Pinning = builder.RequirePinned
			}
			built, err := builder.Build(cmd.Context(), opts)
			if err != nil {
				return err
			}
			defer built.Close()
			built.Image.Name = cmp.Or(tag, built.Image.Name)
			if tag != "" || output == "" {
				if err := sources.LocalStore.Add(cmd.Context(), built.Image.Name, built); err != nil {
					return err
				}
			}
			if output != "" && !built.IsSavedIn(cmd.Context(), output) {
				if err := built.Save(cmd.Context(), output, nil); err != nil {
					return err
				}
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Built %s %s\n", cmp.Or(output, built.Image.Name), built.Image.Root.Digest)
			return nil
		},
	}
	addBuildFlags(cmd, &opts)
	bindPublicKey(cmd, sources)
	cmd.Flag("key").Usage = "require a signature on the base image that matches the public key in this `file`"
	cmd.Flags().VarP(nonEmptyFlag{&output}, "output", "o", "write the image to this archive `file`")
	cmd.Flags().VarP(nonEmptyFlag{&tag}, "tag", "t", "save the image in the local store under this `name`")
	cmd.Flags().BoolVar(&check, "check", false, "only parse the Kubefile, and print its instructions")
	cmd.Flags().BoolVar(&locked, "locked", false, "fail if a tag is not pinned in the lock file")
	return cmd
}

func addBuildFlags(cmd *cobra.Command, opts *builder.Options) {
	opts.Args, opts.Contexts = map[string]string{}, map[string]string{}
	flags := cmd.Flags()
	flags.VarP(pathOrStdinFlag{&opts.Kubefile}, "file", "f", "the Kubefile's `path`, or - for standard input (default DIR/Kubefile)")
	flags.StringSliceVar(&opts.Arches, "arch", nil, "the architectures to build for: amd64, arm64 (default those of the base image, or amd64)")
	flags.Var(keyValueFlag(opts.Args), "build-arg", "set an ARG, as `NAME=VALUE`")
	flags.Var(keyValueFlag(opts.Contexts), "build-context", "name a directory for --from, as `NAME=DIR`")
	flags.BoolVar(&opts.AllowRun, "allow-run", false, "allow RUN to execute commands on this machine")
}

func fillBuildOptions(cmd *cobra.Command, opts *builder.Options, dir string, sources source.Options) {
	opts.Dir, opts.Sources, opts.Log = dir, sources, cmd.ErrOrStderr()
	if opts.Kubefile == stdinArgument {
		opts.Kubefile, opts.Stdin = "", stdin(cmd)
	}
}

// keyValueFlag is a repeatable NAME=VALUE flag. pflag's StringToString would split a value at its commas.
type keyValueFlag map[string]string

func (a keyValueFlag) Set(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok || name == "" {
		return fmt.Errorf("%q is not in the form NAME=VALUE", text)
	}
	a[name] = value
	return nil
}

func (keyValueFlag) String() string { return "" }
func (keyValueFlag) Type() string   { return "NAME=VALUE" }

func printKubefile(out io.Writer, opts builder.Options) error {
	file, err := opts.LoadKubefile()
	if err != nil {
		return err
	}
	for _, instruction := range file.Instructions {
		fmt.Fprintln(out, instruction)
	}
	return nil
}
