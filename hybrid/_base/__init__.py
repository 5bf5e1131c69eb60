"""What every layer needs: errors, contexts, scopes of names and each thread's modes."""
