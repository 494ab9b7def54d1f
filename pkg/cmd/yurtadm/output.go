package yurtadm

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// machineReadableOutputAnnotation is set on a command whose standard output is read by programs.
const machineReadableOutputAnnotation = "yurtadm.io/prints-data"

// outputFormat is the flag -o.
type outputFormat string

func (f *outputFormat) bind(cmd *cobra.Command) {
	*f = "text"
	cmd.Flags().VarP(f, "output", "o", "output format: text or json")
	cmd.Annotations = map[string]string{machineReadableOutputAnnotation: "true"}
}

func (f *outputFormat) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("must be text or json")
	}
	*f = outputFormat(text)
	return nil
}

func (f *outputFormat) String() string { return string(*f) }
func (*outputFormat) Type() string     { return "format" }

// printResult prints a value as JSON, or as text.
func printResult[T any](cmd *cobra.Command, f outputFormat, value T, text func(io.Writer, T) error) error {
	if f == "json" {
		return ui.JSON(cmd.OutOrStdout(), value)
	}
	return text(cmd.OutOrStdout(), value)
}
