"""The PostgreSQL backend of the store. It is imported only when needed, because it loads asyncpg."""
