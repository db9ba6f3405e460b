"""Other projects' kinds of work. api/frameworks.py describes them; here is the mechanism, and what data cannot say."""
