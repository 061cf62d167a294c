// Package process runs Lathe's programs in tests.
package process
