// Package bench measures Lathe at the size of a fleet. docs/benchmarks.md has the method and the figures.
package bench
