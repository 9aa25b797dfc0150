"""Results that several checks share, each computed once for a `DiagnosticContext`."""
