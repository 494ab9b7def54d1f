package yurtadm

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// printsData is the annotation of a command whose standard output programs read.
const printsData = "yurtadm.io/prints-data"

// format is the flag -o.
type format string

func (f *format) bind(cmd *cobra.Command) {
	*f = "text"
	cmd.Flags().VarP(f, "output", "o", "text or json")
	cmd.Annotations = map[string]string{printsData: "true"}
}

func (f *format) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("it takes text or json")
	}
	*f = format(text)
	return nil
}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

// show prints a value as JSON, or for people.
func show[T any](cmd *cobra.Command, f format, value T, text func(io.Writer, T) error) error {
	if f == "json" {
		return ui.JSON(cmd.OutOrStdout(), value)
	}
	return text(cmd.OutOrStdout(), value)
}
