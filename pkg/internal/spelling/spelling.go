// Package spelling suggests corrections for typos.
package spelling

import "strings"

// Nearest returns the choice that word is most likely a typo of, or "" if none is close.
func Nearest(word string, choices []string) string {
	best, least := "", min(1+len(word)/4, 3)+1
	for _, choice := range choices {
		if word == "" || max(len(word)-len(choice), len(choice)-len(word)) >= least {
			continue
		}
		if d := distance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}

// distance is the edit distance from a to b, counting insertions, deletions, substitutions and transpositions.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
